image: {tag: one}
models: {image: "registry.test/models:7", imagePath: /stored}
autoscaling: {enabled: true}
