// Usage: detect IMAGE [MODEL [HOST:PORT]]
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	pb "example/boxserve/v1"

	"google.golang.org/grpc"
)

func argument(index int, otherwise string) string {
	if index < len(os.Args) {
		return os.Args[index]
	}
	return otherwise
}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 2 {
		log.Fatal("usage: detect IMAGE [MODEL [HOST:PORT]]")
	}
	image, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	connection, err := grpc.Dial(argument(3, "127.0.0.1:50051"), grpc.WithInsecure(), grpc.WithNoProxy())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	deadline, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	response, err := pb.NewDetectionServiceClient(connection).Detect(deadline, &pb.DetectRequest{
		Model: argument(2, ""),
		Image: &pb.DetectRequest_EncodedImage{EncodedImage: image},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, found := range response.Detections {
		box := found.Box
		fmt.Printf("%s\t%.3f\t%.1f\t%.1f\t%.1f\t%.1f\n", found.Label, found.Score, box.X1, box.Y1, box.X2, box.Y2)
	}
}
