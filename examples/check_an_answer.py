"""Answers several questions in one batch on the best device, and checks the first answer on the CPU reference.

python examples/check_an_answer.py [MODEL]
"""

import sys

import samebits

QUESTIONS = ["What is the capital of France?", "Name a prime number.", "Why is the sky blue?"]


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> int:
    model = samebits.LanguageModel(name)
    chats = [[{"role": "user", "content": question}] for question in QUESTIONS]
    answers = model.generate(chats, max_tokens=16, temperature=0.7, seed=[1, 2, 3], receipts=True)
    for question, answer in zip(QUESTIONS, answers, strict=True):
        print(f"{question} {answer.text!r}")

    assert answers[0].receipt is not None
    verdict = samebits.LanguageModel(name, "cpu").verify(answers[0].receipt)
    print(verdict.difference or f"decoded in a batch on the {model.backend.name}, prefilled alone: the same bits")
    return 0 if verdict else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
