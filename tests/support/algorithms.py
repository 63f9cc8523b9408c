"""Training algorithms that tests name as `train.algorithm=support.algorithms:...`."""

from fu_flower import FedAvg


class Momentum(FedAvg):
    def optimise(self, update):
        self.optimiser_state["velocity"] = 0.5 * self.optimiser_state.get("velocity", 0) + update
        return self.optimiser_state["velocity"]
