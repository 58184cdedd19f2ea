steps: 400
seed: 0
warm_start: null
env:
  id: <python> Panel
  kwargs: {}
  frame_stack: 1
  ignore: []
  mask: auto
agent:
  discount: 0.99
  n_step: 3
  cut_returns: true
  batch_size: 128
  learning_rate: 0.001
  adam_epsilon: 1.0e-05
  target_period_updates: 32
  atoms: 5
  v_min: auto
  v_max: auto
  head: categorical
  double: true
  dueling: true
  noisy: true
  noisy_hidden: false
  noise_scale: 0.5
  action_bins: 21
  sequence_steps: 64
  burn_in_steps: 16
  sequence_period_steps: 16
  average_updates: 500
  reward_clip: null
exploration:
  epsilon_start: 1.0
  epsilon_end: ladder
  decay_steps: 4000
  longest_hold_steps: 100
  scout_share: 0.5
  scout_finds: 100
replay:
  capacity: 2000
  min_size: 100
  samples_per_insert: 16.0
  priority_exponent: 0.5
  importance_exponent: 1.0
  importance_steps: 0
  first_priorities: max
  shards: 1
  compress: auto
network:
  hidden:
  - 4
  torso: auto
  memory: 0
  pooled_features: false
  centre_channel: null
  layer_norm: true
  revision: 3
actors:
  count: 1
  resources: {}
  envs_per_actor: 2
  chunk_steps: 32
  concurrent: auto
  gpu: false
learner:
  block_updates: 16
  publish_period_updates: 16
  report_period_updates: 512
  threads: auto
  precision: auto
  gpu: auto
  gpu_share: 1.0
eval:
  period_steps: 200
  time_share: null
  episodes: 2
  max_episode_steps: auto
  baseline: null
  env_kwargs: {}
  opponent: null
guide:
  policy: rule_envs:first_legal
  steps: 1000
game:
  kind: auto
  guessed: false
  sides: null
  past_share: 0.2
checkpoint:
  period_seconds: 60.0
  replay: true
supervision:
  hang_seconds: 60.0
  max_restarts: 3
  stall_seconds: 600.0
cluster:
  wait_seconds: 15.0
  ship_files: true
  autoscale: false
stop:
  return: null
  seconds: null
format: 3
