"""Tokens a second from one sampling worker and from two, each with one thread, on a local Ray."""

from workload import Workload, main, timed

from nightschool.config.runtime import RuntimeSettings
from nightschool.engines.choose_engine import start_engine
from nightschool.engines.ray.pool import RayEngine
from nightschool.types.sampling import Request, Sampling

PROMPTS, SAMPLES, BATCH = 16, 8, 64
SAMPLING = Sampling(max_tokens=48, temperature=0.7)


def rate(workload: Workload, workers: int) -> float:
    """Tokens a second from this many workers, not timing their start or the model's loading."""
    cluster = {"workers": workers, "threads": 1}
    runtime = RuntimeSettings.model_validate(
        {"ray_address": "local", "device": "cpu", "batch_size": BATCH, "cluster": cluster}
    )
    pool = start_engine(workload.checkpoint, workload.chat, runtime)
    assert isinstance(pool, RayEngine)
    if len(pool.workers) < workers:
        raise SystemExit(f"This needs {workers} cores.")
    warm_up = [Request(workload.chat.prompt("A warm-up"), index) for index in range(workers)]
    while not all(worker.idle for worker in pool.workers):
        dict(pool.generate(warm_up, Sampling(2, 1.0)))
    dict(pool.generate(warm_up, Sampling(2, 1.0)))

    prompts = [workload.chat.prompt(problem.question) for problem in workload.problems[:PROMPTS]]
    requests = [Request(prompt, index) for prompt in prompts for index in range(SAMPLES)]
    samples, seconds = timed(lambda: dict(pool.generate(requests, SAMPLING)))
    return sum(sample.length for sample in samples.values()) / seconds


def measure(workload: Workload) -> dict[str, float]:
    one, two = rate(workload, 1), rate(workload, 2)
    return {"one_worker_tokens_per_s": one, "two_workers_tokens_per_s": two, "ratio": two / one}


if __name__ == "__main__":
    main(__doc__, measure)
