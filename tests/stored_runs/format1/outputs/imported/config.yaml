data: {}
source:
  _target_: flowrun.data.base.Normal
model:
  _target_: flowrun.flows.rectified.RectifiedFlow
  tolerance: 0.0002
  start: 0.0
field:
  _target_: flowrun.fields.diffusion.NoisePredictor
  network:
    sample_size: 8
    in_channels: 3
    out_channels: 3
    center_input_sample: false
    time_embedding_type: positional
    time_embedding_dim: null
    freq_shift: 0
    flip_sin_to_cos: true
    down_block_types:
    - DownBlock2D
    mid_block_type: UNetMidBlock2D
    up_block_types:
    - UpBlock2D
    block_out_channels:
    - 4
    layers_per_block: 1
    mid_block_scale_factor: 1
    downsample_padding: 1
    downsample_type: conv
    upsample_type: conv
    dropout: 0.0
    act_fn: silu
    attention_head_dim: 4
    norm_num_groups: 2
    attn_norm_num_groups: null
    norm_eps: 1.0e-05
    resnet_time_scale_shift: default
    add_attention: true
    class_embed_type: null
    num_class_embeds: null
    num_train_timesteps: null
  steps: 100
  lift: 0.0
interpolant:
  _target_: flowrun.interpolants.Linear
seed: 0
