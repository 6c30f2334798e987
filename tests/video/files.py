"""Writes and reads the tests' videos, with none of the client's code."""

import av
import numpy as np

TONE = 440


def write_video(path, frames, *, rate=10, codec="libx264", sound=None, turn=None, **container):
    """`sound` is the codec of a tone. `turn` is the display's rotation, and whether it mirrors."""
    with av.open(str(path), "w", container_options=container) as output:
        video = output.add_stream(codec, rate, {"crf": "12", "g": "10"})
        video.height, video.width = frames[0].shape[:2]
        video.pix_fmt = "yuv444p" if video.width % 2 else "yuv420p"
        video.bit_rate = 2_000_000
        if turn:
            video.set_display_rotation(turn[0], hflip=turn[1])
        audio = output.add_stream(sound, 16_000, layout="mono") if sound else None
        for index, frame in enumerate(frames):
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))
            picture.pts = index
            output.mux(video.encode(picture))
            if audio:
                output.mux(audio.encode(tone(index * 16_000 // rate, 16_000 // rate)))
        for stream in output.streams:
            output.mux(stream.encode(None))
    return path


def tone(first_sample, count, rate=16_000):
    times = np.arange(first_sample, first_sample + count) / rate
    wave = (np.sin(2 * np.pi * TONE * times) * 8000).astype(np.int16)
    samples = av.AudioFrame.from_ndarray(wave[None], "s16", "mono")
    samples.sample_rate, samples.pts = rate, first_sample
    return samples


def read_video(path):
    """Each frame's time and RGB pixels."""
    with av.open(str(path)) as container:
        return [(each.time, each.to_ndarray(format="rgb24")) for each in container.decode(video=0)]


def read_sound(path):
    """Its length in seconds, and its loudest frequency."""
    with av.open(str(path)) as container:
        mono = av.AudioResampler("flt", "mono", 16_000)
        pieces = [piece for each in container.decode(audio=0) for piece in mono.resample(each)]
    wave = np.concatenate([piece.to_ndarray()[0] for piece in pieces])
    seconds = len(wave) / 16_000
    return seconds, np.abs(np.fft.rfft(wave)).argmax() / seconds
