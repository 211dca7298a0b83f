# A Ray cluster on AWS, for `distmcmc submit ray`. See README.md.
cluster_name: distmcmc
auth_mode: token # `ray up` copies this machine's token to the nodes.
max_workers: 3

provider:
  type: aws
  region: eu-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.org/distmcmc:0.6.0
  container_name: distmcmc
  run_options: ["--env=AWS_REGION=eu-west-2"]

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m7i.2xlarge
      # A role that may use the bucket, and start and stop the workers.
      IamInstanceProfile: {Name: distmcmc-head}
  worker:
    # A run is planned for the existing nodes, so it never triggers autoscaling.
    min_workers: 3
    max_workers: 3
    resources: {}
    node_config:
      InstanceType: c7i.4xlarge
      # A role that may use the bucket.
      IamInstanceProfile: {Name: distmcmc-worker}
      # If an instance is reclaimed, the run resumes without it from its last checkpoint.
      InstanceMarketOptions: {MarketType: spot}

# No setup is required: the image includes ssh and the compiled dependencies.
setup_commands: []
head_setup_commands: []

# The job server listens on loopback only: `ray dashboard` reaches it through SSH.
head_start_ray_commands:
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
