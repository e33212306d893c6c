# Stack it on any recipe: --config configs/gpm/computers.yaml --config configs/ddp.yaml
# It takes every GPU of the machine. On a CPU, add --trainer.devices 2; on several machines,
# --trainer.num_nodes. --data.batch_size is per process.
trainer:
  strategy: ddp
  devices: auto
