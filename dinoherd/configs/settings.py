"""Declares every setting once. Validation and docs/settings.md are derived from these declarations.

applicability.py declares when each setting has an effect.
"""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from msgspec import Meta, Struct, field

from dinoherd.configs.atari_ids import parse_atari_id

if TYPE_CHECKING:
    from dinoherd.specs import EnvSpec, FieldSpec

AUTO_SIZE = 0  # a default that is replaced at startup with a value sized for the hardware
REQUIRED_HEADS = {"iqn": "quantile", "hl_gauss": "categorical"}  # by `loss.type`; other losses accept any head
_UNBOUNDED_SCHEDULE_STEPS = 10_000_000  # the length of the schedules in a run without a budget
_MIN_CNN_IMAGE_SIZE = 36  # the smallest input of the default kernels
_MIN_SMALL_CNN_IMAGE_SIZE = 5


def _int_range(minimum: int, maximum: int, description: str) -> Meta:
    return Meta(ge=minimum, le=maximum, description=description)


def _float_range(minimum: float, maximum: float, description: str) -> Meta:
    return Meta(ge=float(minimum), le=float(maximum), description=description)


def _describe(description: str) -> Meta:
    return Meta(description=description)


def _layer_list(description: str) -> Meta:
    return Meta(max_length=8, description=description)


UnitCount = Annotated[int, Meta(ge=1, le=8192)]
ChannelCount = Annotated[int, Meta(ge=1, le=512)]
PixelCount = Annotated[int, Meta(ge=1, le=16)]
HostName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]+$")]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of settings. The field names are the keys on the command line and in config files."""


class EnvSettings(Section, frozen=True):
    id: Annotated[
        str,
        _describe(
            "`dino`, `page`, an ALE game (`ALE/Boxing-v5`, `BoxingNoFrameskip-v4`), a Gymnasium id (`CartPole-v1`,"
            " `my_module:MyEnv-v0`) or a function that returns an env (`my_module:make_env`)"
        ),
    ] = ""
    kwargs: Annotated[dict[str, Any], _describe("Arguments for the env's constructor")] = field(default_factory=dict)
    wrappers: Annotated[
        tuple[str, ...],
        Meta(max_length=32, description="Wrappers as `module:Name` or `module:Name(size=3)`, innermost first"),
    ] = ()
    masks: Annotated[bool, _describe("Obey the env's action masks, if it has any")] = True
    exclusive: Annotated[bool, _describe("Run each env in its own process; on if a second instance fails to start")] = (
        False
    )
    flatten: Annotated[
        bool, _describe("Flatten observations into one array that is scaled by its dtype, and ignore action masks")
    ] = False
    stack: Annotated[int, _int_range(1, 16, "Frames stacked in an observation; 4 for ALE and browser games")] = 1
    frame_skip: Annotated[
        int,
        _int_range(1, 64, "Frames for which each action is repeated; 4 for ALE and browser games"),
    ] = 1
    clip_rewards: Annotated[bool, _describe("Train on rewards clipped to [-1, 1]; on for ALE games")] = False
    max_steps: Annotated[int, _int_range(1, 10**7, "Steps after which an episode is truncated")] = 27_000
    height: Annotated[int, _int_range(8, 210, "Height of a frame in pixels")] = 84
    width: Annotated[int, _int_range(8, 160, "Width of a frame in pixels")] = 84
    crop_top: Annotated[float, _float_range(0, 0.4, "Fraction of the screen height cropped at the top")] = 0.0
    crop_bottom: Annotated[float, _float_range(0, 0.4, "Fraction of the screen height cropped at the bottom")] = 0.0
    sticky: Annotated[
        float, _float_range(0, 1, "Probability that a frame repeats the previous action; follows `env.id` unless set")
    ] = 0.0
    noop_max: Annotated[
        int,
        _int_range(0, 1000, "Maximum number of random no-op frames at the start of an episode"),
    ] = 30
    fire: Annotated[bool, _describe("Press FIRE automatically at the start of each life")] = False
    reward_life: Annotated[float, _float_range(-1e6, 1e6, "Reward for losing a life")] = 0.0
    page: Annotated[str, _describe("The HTML file or URL of your own game")] = ""
    adapter: Annotated[str, _describe("The JavaScript adapter file for `env.page`")] = ""
    allow_hosts: Annotated[
        tuple[HostName, ...],
        Meta(max_length=32, description="Other hosts that `env.page` may load from; each file is downloaded once"),
    ] = ()
    browser: Annotated[str, _describe("The Chromium or Chrome executable; if empty, it is detected")] = ""
    observe: Annotated[
        Literal["pixels", "gray", "rgb", "statistics", "screenshots"],
        _describe("Binary, grayscale or colour frames, the adapter's feature vector, or images of `env.region`"),
    ] = "pixels"
    region: Annotated[
        tuple[Annotated[int, Meta(ge=-10_000, le=10_000)], ...],
        Meta(max_length=4, description="The canvas region that screenshots show: x, y, width and height"),
    ] = ()
    max_score: Annotated[float, _float_range(1, 10**12, "Score at which an episode is truncated")] = 10_000.0
    jitter: Annotated[float, _float_range(0, 0.9, "Lockstep: maximum relative variation of a frame's duration")] = 0.1
    delay: Annotated[int, _int_range(0, 63, "Lockstep: maximum delay of a key press in frames, within its step")] = 1
    reward_step: Annotated[float, _float_range(-1e6, 1e6, "Reward for a step survived")] = 0.01
    reward_crash: Annotated[
        float,
        _float_range(-1e6, 1e6, "Reward for the step that terminates the episode"),
    ] = -1.0
    reward_point: Annotated[float, _float_range(-1e6, 1e6, "Reward for each point scored")] = 0.0
    reward_key: Annotated[float, _float_range(-1e6, 1e6, "Reward for a step with a key pressed")] = 0.0
    duck: Annotated[bool, _describe("Enable the duck key, which in the air causes a fast fall")] = True
    acceleration: Annotated[bool, _describe("Increase the game speed over time")] = True
    random_speed: Annotated[
        float,
        _float_range(0, 1, "Fraction of training episodes that start at a random speed; evaluation never does"),
    ] = 0.0

    @property
    def kind(self) -> Literal["ale", "browser", "gym"]:
        if parse_atari_id(self.id):
            return "ale"
        if self.id in ("dino", "page"):
            return "browser"
        return "gym"

    @property
    def game(self) -> str:
        """Identifies the game. All ids of one ALE ROM give the same value, such as "ALE/Pong"."""
        atari_id = parse_atari_id(self.id)
        return atari_id.game if atari_id else self.id

    @property
    def is_ale_ram(self) -> bool:
        return self.kind == "ale" and self.kwargs.get("obs_type") == "ram"

    @property
    def name(self) -> str:
        return self.page or self.id


class ModelSettings(Section, frozen=True):
    encoder: Annotated[
        str,
        _describe(
            "`cnn`, `small_cnn`, `resnet`, `mlp`, `cvae` or your own `my_module:MyEncoder`; `auto` chooses for each"
            " field by its shape"
        ),
    ] = "auto"
    channels: Annotated[
        tuple[ChannelCount, ...], _layer_list("Channels of each convolution, or of each stage of `resnet`")
    ] = (32, 64, 64)
    kernels: Annotated[tuple[PixelCount, ...], _layer_list("Kernel size of each convolution")] = (8, 4, 3)
    strides: Annotated[tuple[PixelCount, ...], _layer_list("Stride of each convolution")] = (4, 2, 1)
    small_channels: Annotated[
        tuple[ChannelCount, ...], _layer_list("Channels of each convolution of `small_cnn`, for grids and boards")
    ] = (16,)
    hidden: Annotated[tuple[UnitCount, ...], _layer_list("Units of each linear layer")] = (512,)
    latent: Annotated[UnitCount, _describe("Dimension of the latent vector")] = 64
    activation: Annotated[Literal["relu", "elu"], _describe("Activation function")] = "relu"
    layer_norm: Annotated[bool, _describe("Apply LayerNorm after each linear layer")] = False
    dropout: Annotated[
        float,
        _float_range(0, 0.95, "Dropout probability after each linear layer"),
    ] = 0.0
    standardize: Annotated[
        bool,
        _describe("Standardize each input with its mean and standard deviation during the warm-up"),
    ] = False
    dueling: Annotated[bool, _describe("Dueling head: split Q-values into a state value and action advantages")] = True
    noisy: Annotated[bool, _describe("NoisyNet: explore with learned noise in the hidden layers and the head")] = False
    head: Annotated[
        Literal["scalar", "categorical", "quantile"],
        _describe("What the network predicts of a return; follows `loss.type` unless set"),
    ] = "scalar"
    bins: Annotated[int, _int_range(2, 1024, "Bins of the return's histogram")] = 51
    max_value: Annotated[float, _float_range(1e-3, 1e9, "Returns are clipped to [-`max_value`, `max_value`]")] = 10.0
    quantiles: Annotated[int, _int_range(1, 256, "Quantiles sampled in each training pass")] = 8

    def resolve_encoder(self, spec: EnvSpec, field: FieldSpec) -> str:
        """Returns the encoder of one field of `spec`. In a Dict or Tuple, convolutions apply only to the images."""
        side = min(field.image_size or (0,))
        if self.encoder != "auto":
            is_vector_field = spec.is_structured and side < _MIN_SMALL_CNN_IMAGE_SIZE and ":" not in self.encoder
            return "mlp" if is_vector_field else self.encoder
        if field.has_fixed_scale:
            return "cnn" if field.is_image and side >= _MIN_CNN_IMAGE_SIZE else "mlp"
        if side >= _MIN_CNN_IMAGE_SIZE:
            return "cnn"
        is_feature_table = len(field.shape) == 2 and field.dtype.startswith("float")
        return "small_cnn" if side >= _MIN_SMALL_CNN_IMAGE_SIZE and not is_feature_table else "mlp"


class LossSettings(Section, frozen=True):
    type: Annotated[str, _describe("`td`, `iqn`, `hl_gauss` or your own `my_module:MyLoss`")] = "td"
    munchausen_alpha: Annotated[float, _float_range(0, 1, "Munchausen: weight of the log-policy bonus; 0 is off")] = 0.0
    munchausen_tau: Annotated[float, _float_range(1e-4, 100, "Temperature of the Munchausen policy")] = 0.03


class ActorSettings(Section, frozen=True):
    count: Annotated[int, _int_range(1, 1000, "Actor processes")] = AUTO_SIZE
    games: Annotated[int, _int_range(1, 1024, "Parallel envs per actor")] = 16
    epsilon: Annotated[
        float,
        _float_range(0, 1, "Probability of a random action in the env with the highest epsilon"),
    ] = 0.4
    epsilon_spread: Annotated[
        float, _float_range(0, 32, "Env i of N explores with `epsilon ** (1 + epsilon_spread * i / (N - 1))`")
    ] = 7.0
    epsilon_decay: Annotated[
        float, _float_range(0, 1, "Fraction of the budget over which a minimum for every epsilon falls from 1 to 0")
    ] = 0.0
    device: Annotated[
        Literal["cpu", "auto"],
        _describe("Where actors run the network; `auto` shares a CUDA learner's GPU"),
    ] = "cpu"
    threads: Annotated[int, _int_range(1, 256, "Emulator threads; with several, inference overlaps emulation")] = 1


class ReplaySettings(Section, frozen=True):
    url: Annotated[str, _describe("A `redis://` or `rediss://` server; if empty, the run starts its own")] = ""
    capacity: Annotated[int, _int_range(1, 10**9, "Capacity of the replay buffer, in steps")] = 1_000_000
    warmup: Annotated[int, _int_range(1, 10**9, "Steps with random actions before the first update")] = 20_000
    samples_per_step: Annotated[
        Annotated[float, Meta(ge=0.01, le=1024.0)] | Literal["none"],
        _describe("Replay ratio: samples per env step; `none` disables the rate limiter"),
    ] = 8.0
    chunk_steps: Annotated[int, _int_range(1, 4096, "Steps per env in a chunk")] = 64
    alpha: Annotated[float, _float_range(0, 1, "Priority exponent; 0 samples uniformly")] = 0.5
    initial_priority: Annotated[
        Literal["td_error", "max"],
        _describe("A new step's priority: the actor's TD error, or the largest one so far, which saves a target pass"),
    ] = "td_error"
    beta: Annotated[float, _float_range(0, 1, "Importance sampling exponent")] = 0.4

    @property
    def needs_td_errors(self) -> bool:
        """Whether actors compute initial priorities, for which they run the target network too."""
        return self.initial_priority == "td_error" and self.alpha > 0


class ReturnSettings(Section, frozen=True):
    gamma: Annotated[float, _float_range(0, 1, "Discount factor per step")] = 0.99
    n: Annotated[int, _int_range(1, 64, "Steps of reward in an n-step return, before bootstrapping")] = 3
    double: Annotated[
        bool,
        _describe("Double DQN: the online network selects the action that the target network evaluates"),
    ] = True
    gap: Annotated[
        float,
        _float_range(0, 0.95, "Advantage learning: fraction of the action gap subtracted from the TD target"),
    ] = 0.0


class LearnerSettings(Section, frozen=True):
    device: Annotated[
        str,
        _describe("`cpu`, `cuda`, `cuda:N`, `mps`, or `auto` for CUDA when present and else the CPU"),
    ] = "auto"
    precision: Annotated[
        Literal["auto", "bf16", "fp32"],
        _describe("Encoder precision; `auto` is bf16 for built-in encoders on images, given hardware support"),
    ] = "auto"
    threads: Annotated[int, _int_range(1, 256, "CPU threads")] = AUTO_SIZE
    batch_size: Annotated[int, _int_range(1, 16_384, "Samples per update")] = 128
    lr: Annotated[float, Meta(gt=0.0, le=1.0, description="Adam's initial learning rate")] = 2.5e-4
    lr_decay_updates: Annotated[
        Annotated[int, Meta(ge=0, le=10**12)] | Literal["budget"],
        _describe("Updates over which the learning rate decays linearly; 0 keeps it constant, `budget` spans the run"),
    ] = 0
    lr_floor: Annotated[float, _float_range(0, 1, "Final learning rate, as a fraction of `learner.lr`")] = 0.1
    adam_eps: Annotated[float, _float_range(1e-12, 1, "Adam's epsilon")] = 1e-5
    max_grad_norm: Annotated[float, _float_range(1e-6, 1e9, "Gradients are clipped to this norm")] = 10.0
    average_updates: Annotated[
        int, _int_range(1, 10**9, "The saved policy is an exponential moving average over about this many updates")
    ] = 1
    reconstruction_weight: Annotated[
        float,
        _float_range(0, 1e6, "Weight of the reconstruction loss (mean squared error)"),
    ] = 0.3
    kl_weight: Annotated[float, _float_range(0, 1e6, "Weight of the latent's KL divergence")] = 1e-5
    target_every: Annotated[int, _int_range(1, 10**9, "Updates between target network synchronizations")] = 500
    broadcast_every: Annotated[int, _int_range(1, 10**9, "Updates between weight broadcasts to the actors")] = 64


class EvalSettings(Section, frozen=True):
    episodes: Annotated[int, _int_range(1, 1000, "Episodes in each evaluation during training")] = 10
    games: Annotated[int, _int_range(1, 1024, "Parallel envs in evaluation")] = 32
    epsilon: Annotated[float, _float_range(0, 1, "Probability of a random action in evaluation")] = 0.0
    every: Annotated[int, _int_range(1, 10**12, "Minimum training steps between evaluations")] = 50_000
    share: Annotated[
        float, _float_range(0, 1, "Maximum evaluation steps per training step; 0 evaluates only the final weights")
    ] = 0.05


class DemoSettings(Section, frozen=True):
    pretrain_updates: Annotated[
        int,
        _int_range(0, 10**9, "Updates on the demonstrations only, before any env step"),
    ] = 1500
    share: Annotated[
        float,
        _float_range(0.01, 0.9, "Fraction of each later batch sampled from the demonstrations"),
    ] = 0.125
    margin: Annotated[
        float,
        _float_range(0, 1e6, "Q-value margin of a demonstrated action over the others"),
    ] = 0.1
    weight: Annotated[float, _float_range(0, 1e6, "Weight of the margin loss relative to the TD loss")] = 0.1
    shift: Annotated[
        int,
        _int_range(0, 64, "Maximum horizontal random shift of grayscale images, in pixels"),
    ] = 2
    fade_updates: Annotated[
        int,
        _int_range(1, 10**12, "Updates after pretraining over which `demos.weight` decays to 0"),
    ] = 5000


class CloneSettings(Section, frozen=True):
    epochs: Annotated[int, _int_range(1, 10_000, "Maximum number of epochs")] = 30
    patience: Annotated[
        int,
        _int_range(1, 10_000, "Epochs without a lower validation loss before early stopping"),
    ] = 8
    balance: Annotated[
        float, _float_range(0, 1, "A frame's weight is `action_count ** -balance`; 1 for screenshots")
    ] = 0.25
    shift: Annotated[
        int,
        _int_range(0, 64, "Maximum horizontal random shift of grayscale images, in pixels"),
    ] = 2
    speckle: Annotated[float, _float_range(0, 0.9, "Pixel dropout probability")] = 0.2
    weight_decay: Annotated[
        float,
        _float_range(0, 100, "AdamW's weight decay; 0.05 for feature vectors"),
    ] = 1.0


class NeatSettings(Section, frozen=True):
    population: Annotated[int, _int_range(8, 2048, "Genomes per generation")] = 100
    games: Annotated[int, _int_range(1, 256, "Episodes whose mean score is a genome's fitness")] = 3
    max_steps: Annotated[int, _int_range(1, 10**7, "Steps after which a fitness episode is truncated")] = 1500


class MetricsSettings(Section, frozen=True):
    host: Annotated[
        str,
        Meta(min_length=1, description="Bind address of /metrics; `0.0.0.0` is every interface"),
    ] = "127.0.0.1"
    port: Annotated[
        Annotated[int, Meta(ge=0, le=65_535)] | Literal["off"],
        _describe("Port of /metrics; any free port if 0. If the default is in use, a later one"),
    ] = 9466

    @property
    def url(self) -> str:
        if self.port == "off":
            return ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}/metrics"


class BudgetSettings(Section, frozen=True):
    steps: Annotated[int, _int_range(0, 10**15, "Stop after this many steps; 0 sets no limit")] = 0
    minutes: Annotated[float, _float_range(0, 10**7, "Stop after this many minutes of training; 0 sets no limit")] = 0.0

    def is_out_of_time(self, seconds: float) -> bool:
        tolerance = 0.001  # summary.json stores rounded seconds
        return self.minutes > 0 and seconds + tolerance >= 60 * self.minutes

    def compute_spent_fraction(self, seconds: float, steps: int) -> float:
        """Returns a value in [0, 1], for whichever limit is nearer."""
        if not (self.steps or self.minutes):
            return min(1.0, steps / _UNBOUNDED_SCHEDULE_STEPS)
        step_fraction = steps / self.steps if self.steps else 0.0
        time_fraction = seconds / (60 * self.minutes) if self.minutes else 0.0
        return min(1.0, max(step_fraction, time_fraction))

    def is_out_of_steps(self, steps: int) -> bool:
        return self.steps > 0 and steps >= self.steps


class Settings(Section, frozen=True):
    seed: Annotated[int, _int_range(0, 2**32 - 1, "Seeds the envs, the network and replay sampling")] = 1
    checkpoint_seconds: Annotated[float, _float_range(1, 10**6, "Maximum seconds between checkpoints")] = 60.0
    hang_seconds: Annotated[
        float,
        _float_range(5, 10**6, "Heartbeat timeout after which a worker or a local Redis is restarted"),
    ] = 60.0
    budget: BudgetSettings = BudgetSettings()
    env: EnvSettings = field(default_factory=EnvSettings)
    model: ModelSettings = ModelSettings()
    loss: LossSettings = LossSettings()
    actors: ActorSettings = ActorSettings()
    replay: ReplaySettings = ReplaySettings()
    returns: ReturnSettings = ReturnSettings()
    learner: LearnerSettings = LearnerSettings()
    eval: EvalSettings = EvalSettings()
    demos: DemoSettings = DemoSettings()
    clone: CloneSettings = CloneSettings()
    neat: NeatSettings = NeatSettings()
    metrics: MetricsSettings = MetricsSettings()
