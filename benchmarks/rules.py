"""What a guide gains and costs, and whether `best` and its last figure can be trusted.

Usage: python benchmarks/rules.py lock|random|inventory|blackjack [SEED ...] [-- FLAG ...]
"""

import functools
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from runs import train

ROOT = Path(__file__).absolute().parents[1]
RULES, SHOP = ROOT / "tests/support/rule_envs.py", ROOT / "examples/inventory.py"
CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}


def steps_to(recipe: str, goal: float, seed: int) -> float:
    """Of the first policy that fresh episodes confirm at the goal."""
    with train(f"{recipe} --seed {seed} --set stop.return={goal}") as run:
        run.wait()
        last = run.metrics("eval")[-1]
        print(f"  seed {seed}: {last['eval_return']:.4g} at step {last['policy_env_steps']:,}", flush=True)
    return last["policy_env_steps"] if last["eval_return"] >= goal else float("inf")


def with_and_without(recipe: str, guide: str, goal: float, seeds: list[int], flags: str) -> None:
    medians = []
    for guidance in (f"--set guide.policy={guide}", ""):
        print("guided:" if guidance else "alone:")
        medians.append(median(steps_to(f"{recipe} {guidance} {flags}", goal, seed) for seed in seeds))
    print(f"median steps: {medians[0]:,.0f} guided, {medians[1]:,.0f} alone")


def inventory(seeds: list[int], flags: str) -> None:
    sys.path.append(str(SHOP.parent))
    from inventory import mean_profit

    goal = round(mean_profit(episodes=2_000))
    print(f"the rule earns {goal}")
    with_and_without(
        f"--env {SHOP}:make", f"{SHOP}:order_up_to", goal, seeds, flags + " --set eval.period_steps=250"
    )


def blackjack_value(hits: Callable[[int, int, int], bool] | None) -> float:
    """Exactly, for Blackjack-v1's endless deck, in which a natural wins unless the dealer has one too.

    Without `hits`, that of the best play.
    """

    def total(hard: int, ace: bool) -> int:
        return hard + 10 * (ace and hard <= 11)

    @functools.cache
    def sticking(own: int, hard: int, ace: bool) -> float:
        if (dealer := total(hard, ace)) >= 17:
            return 1 if dealer > 21 else (own > dealer) - (own < dealer)
        return sum(p * sticking(own, hard + card, ace or card == 1) for card, p in CARDS.items())

    @functools.cache
    def value(hard: int, ace: bool, shown: int, natural: bool = False) -> float:
        if hard > 21:
            return -1
        stick = sticking(total(hard, ace), shown, shown == 1)
        if natural:
            stick = 1 - CARDS.get(11 - shown, 0) * (shown in (1, 10))
        hit = sum(p * value(hard + card, ace or card == 1, shown) for card, p in CARDS.items())
        return (
            max(hit, stick)
            if hits is None
            else hit
            if hits(total(hard, ace), shown, int(ace and hard <= 11))
            else stick
        )

    deals = itertools.product(CARDS, repeat=3)
    return sum(
        CARDS[a] * CARDS[b] * CARDS[c] * value(a + b, 1 in (a, b), c, {a, b} == {1, 10}) for a, b, c in deals
    )


def blackjack(seeds: list[int], flags: str) -> None:
    import raybow

    print(f"the optimum is {blackjack_value(None):.4f}")
    for seed in seeds:
        with train(f"--env Blackjack-v1 --seed {seed} {flags}") as run:
            seconds, policy, final = run.wait(), raybow.load_policy(run.directory), run.status()["final"]
        true, (low, high) = blackjack_value(lambda *seen, act=policy.act: bool(act(seen))), final["interval"]
        print(f"seed {seed}: worth {true:.4f}, and given as {low:.4f} to {high:.4f}; {seconds:.0f} s")


def main(part: str, *words: str) -> None:
    numbers, _, flags = " ".join(words).partition("-- ")
    seeds = list(map(int, numbers.split())) or list(range(3 if part in ("lock", "inventory") else 5))
    if part == "lock":
        with_and_without(f"--env {RULES}:Lock --steps 200000", f"{RULES}:Fumbler", 0.9, seeds, flags)
    elif part == "random":
        with_and_without("--env CartPole-v1 --set eval.period_steps=500", "random", 475, seeds, flags)
    else:
        {"inventory": inventory, "blackjack": blackjack}[part](seeds, flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
