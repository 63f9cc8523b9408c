"""The server side of each method, as Flower strategies. Import as `fu_flower.strategies`."""

from fu_flower.store.records import Kept
from fu_flower.strategies.continuing import Continue
from fu_flower.strategies.ewc_sga import EWCSGA
from fu_flower.strategies.fedavg import FedAvg
from fu_flower.strategies.fedbadt import FedBadT
from fu_flower.strategies.federaser import FedEraser
from fu_flower.strategies.fedgkt import FedGKT
from fu_flower.strategies.fedkdu import FedKDU
from fu_flower.strategies.fedmm import FedMM
from fu_flower.strategies.fedosd import FedOSD
from fu_flower.strategies.fedquit import FedQUIT
from fu_flower.strategies.fedrecovery import FedRecovery
from fu_flower.strategies.fedsycle import FedSycle
from fu_flower.strategies.knot import Knot
from fu_flower.strategies.method import Method, Need
from fu_flower.strategies.mode import MoDe
from fu_flower.strategies.negation import NoT
from fu_flower.strategies.pga import PGA
from fu_flower.strategies.retrain import Retrain
from fu_flower.strategies.setup import Local, Setup, Stage
from fu_flower.strategies.zerofu import ZeroFU

__all__ = [
    "EWCSGA",
    "PGA",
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
    "Kept",
    "Knot",
    "Local",
    "Method",
    "MoDe",
    "Need",
    "NoT",
    "Retrain",
    "Setup",
    "Stage",
    "ZeroFU",
]
