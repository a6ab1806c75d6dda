"""Evaluating the LaTeX of a builder's formulation. A value has three axes: row i, row j and the feature."""

import re

import numpy as np

_LETTER = r"K\(x_i, x_[ij]\)|R\^2|[AE]\^\\top \\[a-z]+|[AE] w|(?:\\[a-z]+|[a-zA-Z])(?:\^\*)?(?:_[ij12])?"
_TOKEN = re.compile(rf"\\\|_1|\\\|_\\infty|\\\||{_LETTER}|\d+|\S")
_CLOSING = {"(": ")", "{": "}", "|": "|"}
_ENDS = {"+", "-", ")", "}", ",", "END", "|", r"\|", r"\|_1", r"\|_\infty"}


def evaluated(formula, values):
    text = re.sub(r"\\left|\\right|\{\}|\\odot", "", formula).replace(r"\phi(x_i)", "x_i")
    reader = _Reader([*_TOKEN.findall(text), "END"], values)
    value = reader.sum()
    assert reader.tokens == ["END"], (formula, reader.tokens)
    return np.asarray(value)


class _Reader:
    def __init__(self, tokens, values):
        self.tokens, self.values, self.depth = tokens, values, 0

    def take(self, *wanted):
        return self.tokens.pop(0) if self.tokens[0] in wanted else None

    def sum(self):
        total = 0 if self.tokens[0] == "-" else self.product()
        while sign := self.take("+", "-"):
            total = total + self.product() * (1 if sign == "+" else -1)
        return total

    def product(self):
        value = self.power()
        while self.tokens[0] not in _ENDS or (self.tokens[0] == r"\|" and not self.depth):
            if self.take(r"\cdot"):
                value = (value * self.power()).sum(axis=2, keepdims=True)
            else:
                value = value / self.power() if self.take("/") else value * self.power()
        return value

    def power(self):
        value = self.atom()
        if self.take("^"):
            is_dot = self.take(r"\top")
            return (value * self.atom()).sum() if is_dot else value ** self.atom()
        return value

    def atom(self):
        token = self.tokens.pop(0)
        if token in _CLOSING:
            value = self.sum()
            value = np.maximum(value, self.sum()) if self.take(",") else value
            assert self.take(_CLOSING[token])
            return np.abs(value) if token == "|" else value
        if token == r"\|":
            self.depth += 1
            value, order = self.sum(), {r"\|": 2, r"\|_1": 1, r"\|_\infty": np.inf}[self.tokens.pop(0)]
            self.depth -= 1
            return np.linalg.norm(value, order, axis=2, keepdims=True)
        if token in (r"\sum_i", r"\sum_j"):
            return self.product().sum(axis="ij".index(token[-1]), keepdims=True)
        if token == r"\frac":
            return self.atom() / self.atom()
        return self.atom() if token == r"\max" else int(token) if token.isdigit() else self.values[token]
