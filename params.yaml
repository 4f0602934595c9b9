# Settings on top of the preset. `glioflow settings` lists them all.
preset: auto
seed: 0
models: [unet, slice-cnn, patch-cnn]
data:
  skip_invalid: false
