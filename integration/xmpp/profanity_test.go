//go:build external

package xmpp_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
)

// A profanity is that client in a terminal of its own.
type profanity struct {
	t      *testing.T
	home   string
	screen string // as it was last seen
}

// startProfanity returns once the user has logged in.
func startProfanity(t *testing.T, s *site, user string) *profanity {
	t.Helper()
	p := &profanity{t: t, home: t.TempDir()}
	write(t, filepath.Join(p.home, ".local/share/profanity/accounts"), fmt.Sprintf(
		"[test]\nenabled=true\njid=%s@localhost\npassword=%[1]s\nmuc.nick=pat\nserver=127.0.0.1\nport=%s\ntls.policy=trust\n", user, port(s.addr())))
	write(t, filepath.Join(p.home, ".config/profanity/profrc"), "[ui]\nsplash=false\nvercheck=false\n")
	p.tmux("new-session", "-d", "-x", "160", "-y", "50", harness.Require(t, "profanity", "profanity"), "--account", "test")
	t.Cleanup(func() {
		p.tmux("kill-server")
		if t.Failed() {
			t.Log(p.screen)
		}
	})
	p.sees("logged in successfully")
	return p
}

func (p *profanity) tmux(args ...string) string {
	// A relative path, because that of a socket must be short.
	cmd := exec.CommandContext(context.Background(), harness.Require(p.t, "tmux", "tmux"), append([]string{"-u", "-S", "./tmux"}, args...)...)
	cmd.Dir, cmd.Env = p.home, []string{"HOME=" + p.home, "LANG=C.UTF-8", "PATH=" + os.Getenv("PATH")}
	return harness.Run(p.t, cmd).Stdout
}

// sees waits until the screen has each row of text.
func (p *profanity) sees(text string) {
	p.t.Helper()
	for row := range strings.Lines(text) {
		harness.Eventually(p.t, "Profanity shows "+row, func() bool {
			p.screen = p.tmux("capture-pane", "-p")
			return strings.Contains(p.screen, strings.TrimSpace(row))
		})
	}
	if strings.Contains(strings.ToLower(p.screen), "error") {
		p.t.Fatal("Profanity shows an error")
	}
}

func (p *profanity) types(text string) { p.tmux("send-keys", "-l", text+"\r") }
