package server

import (
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
)

func newLogger(format string, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == "json" {
		options.ReplaceAttr = asText
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// asText writes addresses and durations in JSON as they read in text, not as their fields or nanoseconds.
func asText(_ []string, a slog.Attr) slog.Attr {
	if text, ok := a.Value.Any().(fmt.Stringer); ok && a.Value.Kind() != slog.KindTime {
		return slog.String(a.Key, fmt.Sprint(text))
	}
	return a
}

func logLevel(name string) (level slog.Level) {
	_ = level.UnmarshalText([]byte(name)) // config takes only slog's names
	return level
}

// httpErrors takes the lines that an http.Server logs.
type httpErrors struct{ log *slog.Logger }

// probe matches the line for a peer that left before its TLS handshake, as a load balancer's check does.
var probe = regexp.MustCompile(`^http: TLS handshake error .*(EOF|connection reset by peer)$`)

func (e httpErrors) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); !probe.MatchString(text) {
		e.log.Warn("an HTTP connection failed", "error", text)
	}
	return len(line), nil
}
