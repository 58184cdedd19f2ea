"""Holds the replay ratio for all shards together, by saying which side has to wait."""

from raybow.common.config import ReplayConfig


class RateLimiter:
    """Keeps `sampled` just below `samples_per_insert * (inserted - min_size)`.

    The difference is the learner's `credit`. The learner may spend it, and actors may add to it until it
    reaches the slack. Since the slack is at least a block, one side can always move. Credit is earned only
    while the replay holds `min_size`, so a shard that comes back empty causes a new warm-up and no debt.
    """

    def __init__(self, config: ReplayConfig, block_size: int, credit: float = 0.0) -> None:
        self._ratio = config.samples_per_insert
        self._min_size = config.min_size
        self._block_size = block_size
        self._received: dict[int, int] = {}
        self._total_received = 0
        self.credit = credit
        self.most_slack = max(block_size, self._ratio * config.capacity / 2)
        """However many actors there are, they must not overwrite what the learner has had no turn at."""

    @property
    def most_ahead(self) -> float:
        """`most_slack`, in transitions instead of samples."""
        return self.most_slack / self._ratio

    @property
    def missing(self) -> int:
        """Transitions that the replay lacks before learning may start."""
        return max(0, self._min_size - self._total_received)

    def rebase(self, shard: int, size: int) -> None:
        """A shard has died, or has come back having received this many transitions."""
        self._total_received += size - self._received.get(shard, 0)
        self._received[shard] = size

    def inserted(self, shard: int, count: int) -> None:
        self.credit += self._ratio * max(0, count - self.missing)
        self.rebase(shard, self._received.get(shard, 0) + count)

    def sampled(self, count: int) -> None:
        self.credit = max(0.0, self.credit - count)  # What a replaced learner repeats is no debt.

    def may_insert(self, in_flight: int, most_in_flight: int) -> bool:
        """Whether one more chunk may be started while this many transitions are on their way.

        `most_in_flight` is how many that would be if every actor had all the orders that it can hold.
        """
        # One block is being learnt, one is queued and one is earned ahead, so that the learner never idles.
        slack = min(3 * self._block_size + self._ratio * most_in_flight, self.most_slack)
        return in_flight < self.missing or self.credit + self._ratio * (in_flight - self.missing) < slack

    def may_sample(self, blocks_in_flight: int) -> bool:
        return not self.missing and self.credit >= (blocks_in_flight + 1) * self._block_size
