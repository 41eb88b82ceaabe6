"""Finding the highest lossless rate in few trials. `trial(msps, seconds, verify)` gives an `Outcome`."""

from dataclasses import dataclass

_STRIDE = 1.5
_RESOLUTION = 1.06
_RETREATS = (0.9, 0.9, 0.9, 0.9, 0.8, 0.6, 0.5)


@dataclass(frozen=True)
class Search:
    seconds: float = 10.0
    probe_s: float = 2.0
    most_msps: float = float("inf")

    def _run(self, trial, msps, seconds, verify):
        outcome = trial(msps, seconds, verify)
        print(f"  {outcome}", flush=True)
        return outcome

    def confirm(self, trial, msps):
        """Two of three full runs decide. Returns the last of them, which is on the winning side."""
        verdicts = []
        while True:
            outcome = self._run(trial, msps, self.seconds, True)
            verdicts.append(outcome.lossless)
            if verdicts.count(outcome.lossless) == 2:
                return outcome

    def bracket(self, trial, guess_msps):
        """The highest rate that passed a short probe, or 0."""
        good, bad, msps = 0.0, None, min(guess_msps, self.most_msps)
        while good < self.most_msps and msps > min(guess_msps, self.most_msps) / 30:
            if self._run(trial, msps, self.probe_s, False).lossless:
                good = msps
            else:
                bad = msps
            if good and bad and bad / good < _RESOLUTION:
                break
            msps = (good * bad) ** 0.5 if good and bad else bad / _STRIDE if bad else good * _STRIDE
            msps = min(msps, self.most_msps)
        return good

    def settle(self, trial, msps):
        """The outcome at the highest confirmed rate from `msps` down. If none is, a failed one."""
        outcome = self.confirm(trial, msps)
        for retreat in _RETREATS:
            if outcome.lossless:
                break
            outcome = self.confirm(trial, outcome.msps * retreat)
        return outcome

    def highest(self, trial, guess_msps):
        return self.settle(trial, self.bracket(trial, guess_msps) or min(guess_msps, self.most_msps) / 30)
