"""Learn a few prototypes of each handwritten digit, under the L1 distance.

An image gets the class of its nearest prototype. Training moves the prototypes by gradient
descent, so that a softmax over the negative distances picks one of the right class.

Needs scikit-learn, which ships the images.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gradkit

PROTOTYPES_PER_CLASS = 4
STEPS = 300
LEARNING_RATE = 1.0


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(0))
    return weights / weights.sum(0)


def train(
    prototypes: np.ndarray, classes: np.ndarray, images: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    right_class = classes[:, None] == labels
    for _ in range(STEPS):
        distances = gradkit.cdist(prototypes, images, p=1)
        # The loss is -log of the share of the softmax that falls on the right class.
        wanted = softmax(np.where(right_class, -distances, -np.inf))
        grad = (wanted - softmax(-distances)) / len(images)
        prototypes = prototypes - LEARNING_RATE * gradkit.cdist_backward(
            grad, prototypes, images, distances, p=1
        )
    return prototypes


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, held_out, labels, held_out_labels = train_test_split(
        pixels.astype(np.float32) / 16, digits, test_size=0.25, random_state=0
    )
    classes = np.repeat(np.arange(10), PROTOTYPES_PER_CLASS)
    examples = np.vstack([images[labels == digit][:PROTOTYPES_PER_CLASS] for digit in range(10)])
    learned = train(examples, classes, images, labels)

    for stage, prototypes in (("before", examples), ("after", learned)):
        guesses = classes[gradkit.cdist(prototypes, held_out, p=1).argmin(0)]
        accuracy = np.mean(guesses == held_out_labels)
        print(f"Accuracy on {len(held_out)} held-out digits {stage} training: {accuracy:.1%}")


if __name__ == "__main__":
    main()
