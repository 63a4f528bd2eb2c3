"""A Celery application. Run as a script, it gives its worker tasks and prints their results."""
from celery import Celery

app = Celery("tasks", backend="rpc://")
app.conf.task_acks_late = True


@app.task(name="add")
def add(a, b):
    return a + b


@app.task(name="flaky", bind=True)
def flaky(self):
    if self.request.retries < 2:
        raise self.retry(countdown=0.1)
    return self.request.retries


if __name__ == "__main__":
    add.apply_async((0, 0), countdown=3600)
    print("sum", add.delay(2, 3).get(timeout=60))
    print("retried", flaky.delay().get(timeout=60))
    print("countdown", add.apply_async((1, 2), countdown=0.5).get(timeout=60))
    print("ping", app.control.inspect(timeout=60, limit=1).ping())
