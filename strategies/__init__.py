"""The server side of each method, as Flower strategies. Import as `fu_flower.strategies`."""

from fu_flower.strategies.fedavg import FedAvg
from fu_flower.strategies.fedsycle import FedSycle
from fu_flower.strategies.method import Method, Need
from fu_flower.strategies.retrain import Retrain
from fu_flower.strategies.setup import Setup, Stage
from fu_flower.strategies.zerofu import ZeroFU

__all__ = ["FedAvg", "FedSycle", "Method", "Need", "Retrain", "Setup", "Stage", "ZeroFU"]
