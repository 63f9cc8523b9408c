"""The small diffusion model of the `compact` back end: its network, training and sampling."""

import torch
from diffusers import DDIMScheduler, UNet2DModel
from torch import Tensor, nn
from torch.nn import functional as F

from fu_flower.engine import Hardware, Optimiser, repeat
from fu_flower.tasks.pixels import to_input

_WIDTHS = (32, 64)
_STYLE_AXES = 16
_TIMES = 1000
_BATCH = 32
_LR = 4e-3
_LABEL_DROPOUT = 0.15
_STYLE_NOISE = 0.1
"""The noise added to a style in training. Without it, a small public set is memorised."""


class Denoiser(nn.Module):
    """A U-Net that predicts the velocity of a noisy image from its class and style.

    It folds each 2 by 2 pixels into channels, which quarters its work. The label `classes` stands
    for any class. Images are (N, C, H, W) from -1 to 1, of any size.
    """

    centre: Tensor
    axes: Tensor
    signal: Tensor

    def __init__(self, classes: int, channels: int, style_width: int) -> None:
        super().__init__()
        self.classes = classes
        self.unet = UNet2DModel(
            in_channels=4 * channels,
            out_channels=4 * channels,
            block_out_channels=_WIDTHS,
            down_block_types=("DownBlock2D",) * len(_WIDTHS),
            up_block_types=("UpBlock2D",) * len(_WIDTHS),
            layers_per_block=1,
            add_attention=False,
            norm_num_groups=4,
            resnet_time_scale_shift="scale_shift",
            class_embed_type="identity",
        )
        self.label = nn.Embedding(classes + 1, 4 * _WIDTHS[0])
        self.style = nn.Linear(_STYLE_AXES, 4 * _WIDTHS[0])
        self.register_buffer("centre", torch.zeros(style_width))
        self.register_buffer("axes", torch.zeros(style_width, _STYLE_AXES))
        schedule = DDIMScheduler(_TIMES, beta_schedule="squaredcos_cap_v2")
        self.register_buffer("signal", schedule.alphas_cumprod, persistent=False)

    def forward(self, noisy: Tensor, times: Tensor, labels: Tensor, codes: Tensor) -> Tensor:
        """Return the predicted velocity of `noisy`. `codes` are styles from `whiten`."""
        height, width = noisy.shape[2:]
        padded = F.pad(noisy, (0, -width % 2 ** len(_WIDTHS), 0, -height % 2 ** len(_WIDTHS)))
        condition = self.label(labels) + self.style(codes)
        velocity = self.unet(F.pixel_unshuffle(padded, 2), times, condition).sample
        return F.pixel_shuffle(velocity, 2)[..., :height, :width]

    def whiten(self, styles: Tensor) -> Tensor:
        """Return `styles` on the public styles' principal axes, at unit variance and clamped."""
        return ((styles - self.centre) @ self.axes).clamp(-4, 4)

    def fit(
        self,
        pixels: Tensor,
        labels: Tensor,
        styles: Tensor,
        *,
        steps: int,
        crop: int,
        strength: float,
        hardware: Hardware,
        seed: int,
    ) -> None:
        """Train on random crops of `crop` pixels, with up to the fraction `strength` of noise."""
        self._find_axes(styles)
        device = hardware.device
        hardware.place(self)
        pixels, labels, codes = pixels.to(device), labels.to(device), self.whiten(styles.to(device))
        optimiser = Optimiser(self.parameters(), "adamw", _LR, clip=1.0)
        done, span = torch.zeros((), device=device), torch.arange(crop, device=device)

        def step() -> None:
            done.add_(1 / (steps + 1))
            optimiser.lr.copy_(_LR * torch.minimum(20 * done, 2 * (1 - done)).clamp(max=1))
            rows = torch.randint(len(pixels), (_BATCH,), device=device)
            y, x = span + torch.randint(pixels.shape[1] - crop + 1, (2, _BATCH, 1), device=device)
            clean = to_input(pixels[rows[:, None, None], y[:, :, None], x[:, None]])
            times = torch.randint(round(strength * _TIMES), (_BATCH,), device=device)
            dropped = torch.rand(_BATCH, device=device) < _LABEL_DROPOUT
            noise, (keep, add) = torch.randn_like(clean), self._mixture(times)
            velocity = self(
                keep * clean + add * noise,
                times,
                labels[rows].masked_fill(dropped, self.classes),
                codes[rows] + _STYLE_NOISE * torch.randn(_BATCH, _STYLE_AXES, device=device),
            )
            optimiser.step(F.mse_loss(velocity, keep * noise - add * clean))

        label = "Training the diffusion model"
        repeat(
            step, steps, state=[self, optimiser, done], hardware=hardware, seed=seed, label=label
        )

    @torch.no_grad()
    def sample(
        self,
        noise: Tensor,
        labels: Tensor,
        style: Tensor,
        *,
        start: Tensor | None,
        strength: float,
        steps: int,
        guidance: float,
    ) -> Tensor:
        """Return images by DDIM, from pure noise or from `start` noised up to `strength`."""
        times = torch.linspace(round(strength * _TIMES) - 1, 0, steps + 1)[:-1].round().long()
        times = times.to(noise.device)
        clean = torch.zeros_like(noise) if start is None else start
        copies = 1 if guidance == 1 else 2
        labels = torch.cat([labels, torch.full_like(labels, self.classes)][:copies])
        codes = self.whiten(style).expand(len(labels), -1)
        for time in times.split(1):
            keep, add = self._mixture(time)
            noisy = keep * clean + add * noise
            velocities = self(noisy.repeat(copies, 1, 1, 1), time, labels, codes).chunk(copies)
            velocity = velocities[-1].lerp(velocities[0], guidance)
            clean = (keep * noisy - add * velocity).clamp(-1, 1)
            noise = (noisy - keep * clean) / add
        return clean

    def _mixture(self, times: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights of the image and of the noise at `times`."""
        signal = self.signal[times][:, None, None, None]
        return signal.sqrt(), (1 - signal).sqrt()

    def _find_axes(self, styles: Tensor) -> None:
        """Set `centre` and `axes` by a principal component analysis of `styles`."""
        self.centre.copy_(styles.mean(0))
        spread = styles.std(0, correction=0)
        spread += 0.01 * spread.mean() + 1e-8
        scaled = (styles - self.centre) / spread
        _, lengths, directions = torch.linalg.svd(scaled / len(styles) ** 0.5, full_matrices=False)
        count = min(_STYLE_AXES, int((lengths > 0.01).sum()))
        self.axes[:, :count] = directions[:count].T / lengths[:count] / spread[:, None]
