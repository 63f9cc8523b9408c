"""The server side of each method, as Flower strategies. Import as `fu_flower.strategies`."""

from fu_flower.store.records import HistoryKind
from fu_flower.strategies.baselines.continuing import Continue
from fu_flower.strategies.baselines.ewc_sga import EWCSGA
from fu_flower.strategies.baselines.fedbadt import FedBadT
from fu_flower.strategies.baselines.federaser import FedEraser
from fu_flower.strategies.baselines.fedgkt import FedGKT
from fu_flower.strategies.baselines.fedkdu import FedKDU
from fu_flower.strategies.baselines.fedmm import FedMM
from fu_flower.strategies.baselines.fedosd import FedOSD
from fu_flower.strategies.baselines.fedquit import FedQUIT
from fu_flower.strategies.baselines.fedrecovery import FedRecovery
from fu_flower.strategies.baselines.knot import Knot
from fu_flower.strategies.baselines.mode import MoDe
from fu_flower.strategies.baselines.negation import NoT
from fu_flower.strategies.baselines.pga import PGA
from fu_flower.strategies.context import ClientConfig, Stage, StrategyContext
from fu_flower.strategies.fedsycle import FedSycle
from fu_flower.strategies.method import Method, Need
from fu_flower.strategies.retrain import Retrain
from fu_flower.strategies.training.fedavg import FedAvg
from fu_flower.strategies.zerofu import ZeroFU

__all__ = [
    "EWCSGA",
    "PGA",
    "ClientConfig",
    "Continue",
    "FedAvg",
    "FedBadT",
    "FedEraser",
    "FedGKT",
    "FedKDU",
    "FedMM",
    "FedOSD",
    "FedQUIT",
    "FedRecovery",
    "FedSycle",
    "HistoryKind",
    "Knot",
    "Method",
    "MoDe",
    "Need",
    "NoT",
    "Retrain",
    "Stage",
    "StrategyContext",
    "ZeroFU",
]
