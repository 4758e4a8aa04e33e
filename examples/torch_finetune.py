"""A few fine-tuning steps of a Llama-style model, with and without patch_model.

Downloads the model on the first run. Matrix multiplications take nearly all of a step, so expect
the same losses, about the same time, and less memory held for the backward pass.
"""

import copy
from functools import partial

import torch
import torch_side_by_side
from transformers import AutoModelForCausalLM, AutoTokenizer

import gradkit.torch

LESSONS = [
    ("What does gradkit compute?", "The gradients of grouped bias, SwiGLU, unfold and cdist."),
    ("How do I speed up torch.cdist?", "Call gradkit.torch.patch() once, and change nothing else."),
    ("Do results depend on the thread count?", "No. On the CPU they have the same bits."),
    ("How is bfloat16 summed?", "It is widened to float32, summed, and rounded once."),
]


def tokenized(tokenizer, lessons):
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in lessons
    ]
    batch = tokenizer.apply_chat_template(
        chats, padding=True, return_tensors="pt", return_dict=True
    )
    return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def loss_on(model, batch):
    return model(**batch, use_cache=False).loss


def mebibytes_saved_for_backward(model, batch):
    weights = {parameter.data_ptr() for parameter in model.parameters()}
    sizes = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss_on(model, batch)
    return sum(sizes.values()) / 2**20


def main():
    parser = torch_side_by_side.parser(__doc__, steps=6)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a causal chat model"
    )
    parser.add_argument(
        "--chats", type=int, choices=range(1, len(LESSONS) + 1), default=len(LESSONS)
    )
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    if tokenizer.chat_template is None:
        parser.error(f"{options.model} has no chat template; expected a causal chat model")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token  # Llama's has none.
    batch = tokenized(tokenizer, LESSONS[: options.chats])
    stock = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).train()
    patched = copy.deepcopy(stock)
    gradkit.torch.patch_model(patched)
    print(gradkit.torch.model_report(patched))
    print(f"a step is {batch['labels'].numel()} tokens")

    models = {"pytorch": stock, "gradkit": patched}
    runs = {
        name: (torch.optim.SGD(model.parameters(), lr=0.01), partial(loss_on, model, batch))
        for name, model in models.items()
    }
    torch_side_by_side.train(runs, options.steps)
    for name, model in models.items():
        print(f"{name} saves {mebibytes_saved_for_backward(model, batch):.0f} MiB for the backward")


if __name__ == "__main__":
    main()
