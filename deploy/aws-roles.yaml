# A CloudFormation template for the two instance profiles that aws.yaml names. Ray's default profile cannot pull from
# ECR, and Ray gives workers none.
Parameters:
  Bucket: { Type: String, Description: The S3 bucket that holds the runs }

Resources:
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns: ["arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly"]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{ Effect: Allow, Principal: { Service: ec2.amazonaws.com }, Action: "sts:AssumeRole" }]
      ManagedPolicyArns:
        - arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly
        - arn:aws:iam::aws:policy/AmazonEC2FullAccess # for the autoscaler, as in Ray's default profile
      Policies:
        - PolicyName: dinoherd
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - { Effect: Allow, Action: "iam:PassRole", Resource: { "Fn::GetAtt": [WorkerRole, Arn] } }
              - { Effect: Allow, Action: "s3:ListBucket", Resource: { "Fn::Sub": "arn:aws:s3:::${Bucket}" } }
              - Effect: Allow
                Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
                Resource: { "Fn::Sub": "arn:aws:s3:::${Bucket}/*" }

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: dinoherd-worker, Roles: [{ Ref: WorkerRole }] }

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: dinoherd-head, Roles: [{ Ref: HeadRole }] }
