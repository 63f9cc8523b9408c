"""An ordinary Flower app. The lines that name `fu_flower` add forgetting to it."""

from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from task import CLIENTS, Net, partition, train

import fu_flower
from strategies import everyone

client = ClientApp()
server = ServerApp()
fu_flower.add_forgetting(client, data=partition)


@client.train()
def train_client(message: Message, context: Context) -> Message:
    """Train one client."""
    net, (data, _) = Net(), partition(str(context.node_config["partition-id"]))
    net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    train(net, data)
    metrics = MetricRecord({"num-examples": len(data.dataset)})
    content = RecordDict({"arrays": ArrayRecord(net.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    """Train, then forget client 2 and audit that."""
    result = everyone(CLIENTS).start(grid, ArrayRecord(Net().state_dict()), num_rounds=3)

    weights, out = result.arrays.to_torch_state_dict(), str(context.run_config["out"])
    settings = {"model.name": "task:Net", "train.rounds": 3, "train.epochs": 3}
    settings |= {"train.algorithm": "fedavg", "train.optimiser": "adam", "train.lr": 0.003}
    run = fu_flower.import_model(weights, range(CLIENTS), out, settings, grid=grid)
    fu_flower.forget(run, "2", grid=grid)
    fu_flower.audit(run, grid=grid)
    print("The report is", fu_flower.report(run))
