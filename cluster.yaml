# A Ray cluster on your own Linux machines. Each needs SSH, rsync, and Python 3.11 with its venv module.
#
# This file has been checked against Ray's schema only. It has not been launched.
#
# Fill in the lines marked EDIT. Then, from the root of this checkout:
#
#   ray up cluster.yaml        install this checkout on every machine, and start Ray
#   ray attach cluster.yaml    open a shell on the head, and there:
#                                ~/raybow-venv/bin/ray status     (workers join after `ray up` has returned)
#                                ~/raybow-venv/bin/raybow train atari --address auto
#   ray down cluster.yaml      stop the head; the workers exit about a minute later
#
# `ray up` makes an access token and copies it to every machine. Whoever has it can run code on all of
# them. Ray's traffic is not encrypted, so keep the machines on a private network.
cluster_name: raybow

provider:
  type: local
  head_ip: 192.0.2.10 # EDIT: the head's address, as the other machines see it
  worker_ips: [192.0.2.11, 192.0.2.12] # EDIT: all of them are started

auth:
  ssh_user: ubuntu # EDIT: needs no root
  ssh_private_key: ~/.ssh/id_ed25519 # EDIT

# Copied by `ray up`. Run that again after a change to the checkout.
file_mounts:
  ~/raybow: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

setup_commands:
  - test -x ~/raybow-venv/bin/pip || python3.11 -m venv ~/raybow-venv
  # Ray needs the same version on every machine, which the pinned set ensures.
  - ~/raybow-venv/bin/pip install --no-deps --requirement ~/raybow/requirements.txt
  - ~/raybow-venv/bin/pip install --no-deps --no-build-isolation --editable ~/raybow
  # CUDA's libraries, where there is a GPU to use them.
  - >-
    if nvidia-smi -L >/dev/null 2>&1; then
    cd ~/raybow && ~/raybow-venv/bin/pip install --no-build-isolation --editable '.[gpu]'; fi
  # `ray down` and `ray exec` call a plain `ray` in an interactive shell.
  - grep -qs raybow-venv ~/.bashrc || echo 'export PATH="$HOME/raybow-venv/bin:$PATH"' >> ~/.bashrc

# RAY_enable_autoscaler_v2: with this provider, the default autoscaler starts one worker too few.
# RAY_health_check_*: notice a silent machine after about 8 seconds, not 63.
# RAY_USAGE_STATS_*: with reports merely off, a head still posts one unless their address is empty.
head_start_ray_commands:
  - ~/raybow-venv/bin/ray stop
  - >-
    RAY_enable_autoscaler_v2=0
    RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=2000 RAY_health_check_failure_threshold=3
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
    ~/raybow-venv/bin/ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ~/raybow-venv/bin/ray stop
  - RAY_USAGE_STATS_ENABLED=0 ~/raybow-venv/bin/ray start --address=$RAY_HEAD_IP:6379
