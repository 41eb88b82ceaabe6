"""Read a source's samples with pyzmq, msgspec and numpy alone, and lose none. See docs/bus.md.

python examples/plain_subscriber.py SOURCE
"""

import argparse

import msgspec
import numpy as np
import zmq

parser = argparse.ArgumentParser()
parser.add_argument("source")
parser.add_argument("--batches", type=int, default=10)
parser.add_argument("--bus", default="tcp://127.0.0.1:8091")
args = parser.parse_args()
host, port = args.bus.rsplit(":", 1)

context = zmq.Context()
context.rcvtimeo, context.linger = 10_000, 0
requests = context.socket(zmq.REQ)
requests.connect(args.bus)
samples = context.socket(zmq.SUB)
samples.subscribe(f"samples/{args.source}/")
samples.connect(f"{host}:{int(port) + 1}")


def ask(**request):
    request["source"] = args.source
    requests.send_multipart([f"receiver/{args.source}".encode(), msgspec.msgpack.encode(request)])
    frames = requests.recv_multipart()
    reply = msgspec.msgpack.decode(frames[0])
    if reply["type"] == "Failure":
        raise SystemExit(reply["message"])
    return reply, frames


def array(fields, frames):
    data = fields["data"] if "data" in fields else frames[fields["frame"]]
    return np.frombuffer(data, fields["dtype"]).reshape(fields["shape"])


def batches():
    """Yield each batch once and in order, with the frames that hold its arrays."""
    stream = seq = None
    while True:
        frames = samples.recv_multipart()[1:]
        live = msgspec.msgpack.decode(frames[0])
        if live["stream"] != stream:
            stream, seq = live["stream"], live["seq"]
        while seq < live["seq"]:
            reply, reply_frames = ask(type="Fetch", seq=seq, stop_seq=live["seq"])
            for batch in reply["batches"]:
                if batch["seq"] > seq:
                    print(f"lost {batch['seq'] - seq} batches")
                yield batch, reply_frames
                seq = batch["seq"] + 1
        if seq == live["seq"]:
            yield live, frames
            seq += 1


names = {}
for _, (batch, frames) in zip(range(args.batches), batches(), strict=False):
    if batch["epoch"] not in names:
        layout = ask(type="GetLayout", epoch=batch["epoch"])[0]["layout"]
        names[batch["epoch"]] = layout["signals"][0]["name"]
    # The first signal is always the first row of the first group.
    values = array(batch["blocks"][0]["values"], frames)[0]
    if len(values):
        t_ns = array(batch["blocks"][0]["axis"]["start_ns"], frames)[0]
        print(f"{names[batch['epoch']]}: {len(values)} samples from {t_ns} ns, mean {values.mean():.6g}")
