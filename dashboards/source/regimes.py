"""The colours and ranks of the regimes, and label matchers for groups of regimes."""

# The colours of templates/page.css. tests/fleet/conventions.py checks the colours and the ranks.
REGIME_COLOURS = {
    "idle": "#9aa5b0",
    "healthy": "#2e9e5b",
    "unknown": "#7a6a58",
    "latency": "#e0b400",
    "client": "#12b5b0",
    "contention": "#5b5bd6",
    "metadata": "#e86bb0",
    "bandwidth": "#a259d9",
    "iops": "#f07818",
    "network": "#2f80ed",
    "stalled": "#dc2626",
}
# The values of the recording rule instance:ioregime_regime:rank.
REGIME_RANKS = {
    "idle": 0,
    "healthy": 1,
    "unknown": 2,
    "latency": 3,
    "client": 4,
    "contention": 4.5,
    "metadata": 5,
    "bandwidth": 6,
    "iops": 7,
    "network": 8,
    "stalled": 9,
}
# The value of the `regime` label that a panel assigns to the nodes whose scrape fails.
UNREACHABLE_REGIME = "unreachable"
SATURATED_OR_STALLED_REGIMES = [regime for regime, rank in REGIME_RANKS.items() if rank > REGIME_RANKS["latency"]]
SATURATED_OR_STALLED_MATCHER = f'regime=~"{"|".join(SATURATED_OR_STALLED_REGIMES)}"'
