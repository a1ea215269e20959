# For `ray up`: a persistent head node, a GPU instance for the learner, and spot instances for the actors.
# Deploy aws-roles.yaml and push the CUDA image to ECR first. Fill in YOUR_REGISTRY, and your region's AMI.
cluster_name: dinoherd
max_workers: 17
idle_timeout_minutes: 3

provider: { type: aws, region: us-west-2, cache_stopped_nodes: false }
auth: { ssh_user: ubuntu }
auth_mode: token # `ray up` copies this machine's token to the nodes, and creates one if there is none

docker:
  image: YOUR_REGISTRY/dinoherd:cuda
  container_name: ray
  pull_before_run: true
  # On a GPU instance Ray adds --runtime=nvidia, which exposes only the devices that this variable lists.
  run_options: ["--ulimit nofile=65536:65536", "--env NVIDIA_VISIBLE_DEVICES=all"]
  head_run_options: ["--volume /home/ubuntu/dinoherd-runs:/home/ray/dinoherd-runs", "--env AWS_REGION=us-west-2"]

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # its cores are reserved for the driver and Redis
    node_config: &machine
      InstanceType: m7a.xlarge
      ImageId: YOUR_AMI # Ubuntu with Docker, the AWS CLI and NVIDIA's driver, as the Deep Learning Base AMI is
      IamInstanceProfile: { Name: dinoherd-head }
      BlockDeviceMappings: [{ DeviceName: /dev/sda1, Ebs: { VolumeSize: 150, VolumeType: gp3 } }]
  learner:
    min_workers: 0
    max_workers: 1
    resources: {}
    node_config: &worker { <<: *machine, InstanceType: g6.2xlarge, IamInstanceProfile: { Name: dinoherd-worker } }
  actors:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config: { <<: *worker, InstanceType: c7a.2xlarge, InstanceMarketOptions: { MarketType: spot } }

# These run on every instance before it pulls the image. A public image needs no login.
initialization_commands:
  - mkdir -p /home/ubuntu/dinoherd-runs
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR_REGISTRY
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
