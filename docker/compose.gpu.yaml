# Gives the SuperLink and the sites a GPU. The host needs the NVIDIA Container Toolkit.
# In this folder: docker compose -f compose.yaml -f compose.gpu.yaml up
x-cuda: &cuda
  image: fu-flower:cuda

x-gpu: &gpu
  <<: *cuda
  deploy:
    resources:
      reservations:
        devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

services:
  setup:
    <<: *cuda
    build:
      args: {FLAVOUR: cuda}
  front: *cuda
  admit: *cuda
  fu: *cuda
  superlink: *gpu
  site-1: *gpu
  site-2: *gpu
  site-3: *gpu
