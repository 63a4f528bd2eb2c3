package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"bridge/internal/admin/api"
)

// The control socket lets the broker's own user ask for a reload and learn how it went.
// A signal has no answer, and the admin listener needs a login, or may be off.

const controlTimeout = 5 * time.Second

// A controlAnswer is all that is sent on the control socket. To connect is to ask.
type controlAnswer struct {
	api.Reload
	Error string `json:"error,omitempty"`
}

// A reloader is bridge.Broker.Reload.
type reloader func(by string) (changed, needsRestart []string, err error)

// serveControl answers one caller at a time until l is closed.
func serveControl(l *net.UnixListener, reload reloader) {
	for {
		conn, err := l.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(100 * time.Millisecond) // the descriptors have run out
		default:
			answerControl(conn, reload)
		}
	}
}

func answerControl(conn *net.UnixConn, reload reloader) {
	defer conn.Close()
	var answer controlAnswer
	by, err := admitControl(conn)
	if err == nil {
		answer.Changed, answer.NeedsRestart, err = reload(by)
	}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = conn.SetWriteDeadline(time.Now().Add(controlTimeout)) // on a closed connection the write fails
	_ = json.NewEncoder(conn).Encode(answer)                  // the log has the outcome too
}

// reloadProcess reloads the broker that runs as a process of this machine.
func reloadProcess(ctx context.Context, pid int) (api.Reload, error) {
	conn, err := dialControl(ctx, pid)
	if err != nil {
		return api.Reload{}, fmt.Errorf("process %d does not answer as a broker: %w", pid, err)
	}
	defer conn.Close()
	var answer controlAnswer
	if err := json.NewDecoder(conn).Decode(&answer); err != nil {
		return api.Reload{}, fmt.Errorf("process %d gave no answer: %w", pid, err)
	}
	if answer.Error != "" {
		return api.Reload{}, usagef("nothing changed: %s", answer.Error)
	}
	return api.Reload{Changed: append([]string{}, answer.Changed...), NeedsRestart: append([]string{}, answer.NeedsRestart...)}, nil
}
