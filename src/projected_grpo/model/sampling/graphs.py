"""A decoding step as a CUDA graph, which launches its thousand kernels in one call.

A graph repeats its kernels on the addresses that it saw. So the step may neither wait for the host nor branch on a
value, and the tensors that it reads must stay where they are.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from projected_grpo.terminal import notice

Step = Callable[..., Tensor]


class Graphs:
    def __init__(self) -> None:
        self.stream = torch.cuda.Stream()  # the default stream cannot be captured
        self.has_failed = False

    def captured(self, step: Step, *example: Tensor) -> Step:
        """`step` for inputs of these shapes. It is tried on them, so a second call must change nothing more.

        Each result lasts until the next call. If a replay differs from the plain call, `step` itself comes back.
        """
        if self.has_failed:
            return step
        inputs, graph = [each.clone() for each in example], torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        # This also restores the stream, which `graph` does not after a failed capture.
        with torch.cuda.stream(self.stream):
            expected = step(*inputs)  # libraries set up for a stream on first use, which a capture forbids
            try:
                # Other threads may use CUDA meanwhile, as NCCL's does.
                with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                    output = step(*inputs)
                graph.replay()
                fault = "" if torch.equal(output, expected) else "its replay gave other logits"
            except RuntimeError as error:
                fault = str(error).partition("\n")[0]
        torch.cuda.current_stream().wait_stream(self.stream)
        if fault:
            self.has_failed = True
            notice(f"Sampling goes on without CUDA graphs, and so more slowly: {fault}")
            return step

        def replay(*given: Tensor) -> Tensor:
            for own, new in zip(inputs, given, strict=True):
                own.copy_(new)
            graph.replay()
            return output

        return replay
