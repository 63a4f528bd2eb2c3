package admin_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"bridge/integration/internal/peer"
)

// atTerminal runs a command on a pseudo-terminal at which somebody types, and returns what they see.
func (c caller) atTerminal(status int, typed string, args ...string) string {
	c.t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	peer.Check(c.t, err)
	defer keyboard.Close()
	peer.Check(c.t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	peer.Check(c.t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	peer.Check(c.t, err)

	cmd := c.broker.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = terminal, terminal, terminal
	peer.Check(c.t, cmd.Start())
	peer.Check(c.t, terminal.Close())
	_, err = keyboard.WriteString(typed)
	peer.Check(c.t, err)
	screen, _ := io.ReadAll(keyboard) // ends in an error once the command has gone
	_ = cmd.Wait()
	equal(c.t, fmt.Sprintf("the status of %q, which printed %q", args, screen), cmd.ProcessState.ExitCode(), status)
	return string(screen)
}

func TestPurgeAndDeleteAskFirstAtATerminal(t *testing.T) {
	c := start(t, "")
	c.fill("orders", 3)
	holds(t, c.atTerminal(1, "\n", "purge", "orders"), "Purge 3 messages from orders", "nothing changed")
	holds(t, c.atTerminal(1, "no\n", "delete", "orders"), "Delete the queue orders, with 3 messages")
	holds(t, c.atTerminal(1, "\n", "declare", "orders", "--max-messages", "1", "--when-full", "drop_oldest"), "displaces 2 waiting messages")
	equal(t, "ready", c.queue("orders").Ready, 3)
	holds(t, c.atTerminal(0, "y\n", "purge", "orders"), "Purged 3 messages")
	lacks(t, c.atTerminal(0, "", "delete", "orders", "--yes"), "?")
	c.want(404, "GET queues/orders")
}

func TestTerminalGetsProgressAndNoRawBytes(t *testing.T) {
	c := start(t, "")
	holds(t, c.atTerminal(0, "", "backup", filepath.Join(t.TempDir(), "backup.db")), "█ 100%", "Wrote")
	holds(t, c.atTerminal(0, "", "bench", "mqtt://"+c.broker.Addr("mqtt"), "--count", "10"), "█ 100%", "10 sent, 10 delivered", "Latency p50", "0 lost")
	holds(t, c.atTerminal(2, "", "sub", "#", "--raw"), "a file or a pipe")
}
