"""Backbones for clips (N, C, T, H, W). An image (N, C, H, W) counts as a still clip."""

from torch import Tensor, nn

LSTM_WIDTH = 512


class OnClips(nn.Module):
    """Holds a `network` that takes whole clips of `frames` frames."""

    def __init__(self, network: nn.Module, frames: int) -> None:
        super().__init__()
        self.network, self.frames = network, frames

    def forward(self, clips: Tensor) -> Tensor:
        if clips.ndim == 4:
            clips = clips[:, :, None].expand(-1, -1, self.frames, -1, -1)
        return self.network(clips)


class FrameMean(OnClips):
    """Averages the features that an image `network` gives for each frame."""

    def forward(self, clips: Tensor) -> Tensor:
        return self.frame_features(clips).mean(dim=1)

    def frame_features(self, clips: Tensor) -> Tensor:
        """Return features (N, T, width). A still image goes through the network only once."""
        if clips.ndim == 4:
            return self.network(clips)[:, None].expand(-1, self.frames, -1)
        features: Tensor = self.network(clips.transpose(1, 2).flatten(0, 1))
        return features.unflatten(0, (-1, clips.shape[2]))


class FrameLSTM(FrameMean):
    """Returns an LSTM's last state over the frames' features (appendix B.13 of FedSycle)."""

    def __init__(self, network: nn.Module, frames: int, width: int) -> None:
        super().__init__(network, frames)
        # cuDNN's whole LSTM gives no gradient in evaluation mode, which distillation needs.
        self.cell = nn.LSTMCell(width, LSTM_WIDTH)

    def forward(self, clips: Tensor) -> Tensor:
        state = None
        for features in self.frame_features(clips).unbind(dim=1):
            state = self.cell(features, state)
        assert state is not None
        return state[0]
