"""A node for each client, and Flower's stock FedAvg. It evaluates nothing, in its favour."""

import json
import time
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.torch import load_file, save_file

from plain_flower.task import Conditioned, Plain, load_partition, train

client = ClientApp()
server = ServerApp()


@client.train()
def train_client(message: Message, context: Context) -> Message:
    """Train one client."""
    config = context.run_config
    net = (Conditioned if config["conditioned"] else Plain)(config)
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    data = load_partition(Path(config["folder"], f"{context.node_config['partition-id']}.npz"))
    loss = train(net, data, config["epochs"], config["batch-size"], config["lr"])
    metrics = MetricRecord({"loss": loss, "num-examples": len(data)})
    content = RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    """Train, and save each round's weights and the time at which it ended."""
    config, ends, models = context.run_config, [], []
    folder, clients = Path(config["folder"]), config["clients"]
    strategy = FedAvg(
        fraction_train=config["fraction"],
        fraction_evaluate=0.0,
        min_train_nodes=round(config["fraction"] * clients),
        min_available_nodes=clients,
    )

    def note(server_round: int, arrays: ArrayRecord) -> None:
        ends.append(time.time())
        models.append(arrays)

    result = strategy.start(
        grid,
        ArrayRecord(load_file(folder / "start.safetensors")),
        config["rounds"],
        evaluate_fn=note,
    )
    save_file(result.arrays.to_torch_state_dict(), folder / "end.safetensors")
    for number, arrays in enumerate(models):
        save_file(arrays.to_torch_state_dict(), folder / f"round-{number}.safetensors")
    (folder / "ends.json").write_text(json.dumps(ends[1:]))
