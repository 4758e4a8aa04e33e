"""What `gradkit bench` measures, and how.

`workloads` lists rows of `problems`. `runner` hands them to `worker` processes, each started with
the allocator that its rows need, where `races` and `figures` measure them. `tables` and `chart`
show the results. `steps` has the same for whole training steps.
PyTorch, JAX and matplotlib are imported only where they are used.
"""
