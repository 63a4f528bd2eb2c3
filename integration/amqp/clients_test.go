//go:build external

package amqp_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// tour is what each script in testdata prints. It logs in, binds a queue with a dead-letter exchange to a topic exchange,
// publishes with confirms, has a mandatory message returned, rejects a job and gets its letter, and draws a channel error.
const tour = `returned 312
job order.paid 7
letter rejected
error 404
`

const users = `
amqp: {}
users: [{name: tourist, password: secret, admin: true}]
`

const python = "/usr/bin/python3"

func TestRealClientsTakeTheTour(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	for name, command := range map[string]func(*testing.T) []string{
		"pika":  needs("python3-pika", "/usr/lib/python3/dist-packages/pika", python, "testdata/tour.py"),
		"bunny": needs("ruby-bunny", "/var/lib/dpkg/info/ruby-bunny.list", "ruby", "testdata/tour.rb"),
		"php":   needs("php-amqplib", "/usr/share/php/PhpAmqpLib", "php", "testdata/tour.php"),
		"java": needs("librabbitmq-client-java", "/usr/share/java/amqp-client.jar", "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
			"-cp", "/usr/share/java/amqp-client.jar:/usr/share/java/slf4j-api.jar:/usr/share/java/slf4j-nop.jar", "testdata/Tour.java"),
		"amqplib": amqplib,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			args := append(command(t), b.Port("amqp"), name)
			if got := harness.Run(t, exec.CommandContext(t.Context(), args[0], args[1:]...)); got.Stdout != tour || got.Status != 0 {
				t.Fatalf("status %d, after\n%s%s", got.Status, got.Stdout, got.Stderr)
			}
		})
	}
}

func TestCeleryRunsTasksRetriesAndCountdowns(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	needs("python3-celery", "/usr/lib/python3/dist-packages/celery", python)(t)
	celery := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), python, append([]string{"-B"}, args...)...)
		cmd.Dir, cmd.Env = "testdata", append(os.Environ(), "CELERY_BROKER_URL=amqp://tourist:secret@"+b.Addr("amqp"))
		return cmd
	}
	// With a prefetch of 1, the sum can overtake the task that waits for its time only if the worker can raise that.
	worker := celery("-m", "celery", "-A", "tasks", "worker", "--pool=threads", "--concurrency=1", "--prefetch-multiplier=1", "--events", "-n", "worker@test")
	harness.EndWithTests(worker)
	peer.Check(t, worker.Start())
	t.Cleanup(func() { _ = worker.Wait() }) // The test's end has killed it.
	const want = "sum 5\nretried 2\ncountdown 3\nping {'worker@test': {'ok': 'pong'}}\n"
	if got := harness.Run(t, celery("tasks.py")); got.Stdout != want || got.Status != 0 {
		t.Fatalf("status %d, after\n%s%s", got.Status, got.Stdout, got.Stderr)
	}
}

// needs returns a command, once a file shows that its library is installed.
func needs(debianPackage, file string, command ...string) func(*testing.T) []string {
	return func(t *testing.T) []string {
		t.Helper()
		if _, err := os.Stat(file); err != nil {
			t.Fatalf("this test needs a library: apt-get install %s", debianPackage)
		}
		return command
	}
}

func amqplib(t *testing.T) []string {
	t.Helper()
	dir := t.TempDir()
	peer.Check(t, os.CopyFS(dir, os.DirFS("testdata")))
	install := exec.CommandContext(t.Context(), harness.Require(t, "npm", "npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
	install.Dir = dir
	if got := harness.Run(t, install); got.Status != 0 {
		t.Fatalf("npm ci failed:\n%s", got.Stderr)
	}
	return []string{harness.Require(t, "node", "nodejs"), filepath.Join(dir, "tour.mjs")}
}
