package auth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"bridge/core"
)

const maxAnswerBytes = 1 << 20

// HookSettings name the HTTP server that checks the logins of unlisted users.
type HookSettings struct {
	URL     string
	Timeout time.Duration
	Cache   time.Duration // how long a login that it accepted works without it; zero is never
}

type hook struct {
	HookSettings

	mu       sync.Mutex
	accepted boundedMap[fingerprint, hookAnswer]
}

type hookAnswer struct {
	User  string   `json:"user"` // for a login that gave none, or to rename it
	Roles []string `json:"roles"`

	until time.Time
}

func newHook(s HookSettings) *hook {
	return &hook{HookSettings: s, accepted: boundedMap[fingerprint, hookAnswer]{}}
}

func (d *Directory) byHook(p *Policy, c core.Credentials) (core.Identity, error) {
	a, try := d.auth, newAttempt(c).guessing(0, fingerprintOf(c.Password))
	key := fingerprintOf(c.User, c.Password, c.Client, c.Protocol, c.Remote.Addr().String())
	answer, cached := p.hook.recall(key)
	var outcome error
	if !cached {
		outcome = a.inTurn(a.hookCalls, c, func() (err error) {
			if !a.throttle.hears(try) {
				return errThrottled
			}
			switch answer, err = p.hook.ask(c); {
			case err == nil:
				p.hook.remember(key, answer)
			case !errors.Is(err, core.ErrDenied):
				return a.outage("auth.http", err)
			}
			return err
		})
	}
	if err := a.answer(try, outcome); err != nil {
		return core.Identity{}, err
	}
	return d.unlisted(p, cmp.Or(answer.User, c.User), core.LoginHook, answer.Roles)
}

func (h *hook) recall(key fingerprint) (hookAnswer, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	answer := h.accepted[key]
	return answer, time.Now().Before(answer.until)
}

func (h *hook) remember(key fingerprint, answer hookAnswer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	answer.until = time.Now().Add(h.Cache)
	h.accepted.put(key, answer)
}

// ask fails with ErrDenied only if the server refuses the login.
func (h *hook) ask(c core.Credentials) (hookAnswer, error) {
	login, _ := json.Marshal(map[string]string{ // texts cannot fail
		"user": c.User, "password": c.Password, "client": c.Client, "protocol": c.Protocol, "address": c.Remote.String(),
	})
	status, body, err := request(http.MethodPost, h.URL, login, h.Timeout)
	switch {
	case err != nil:
		return hookAnswer{}, err
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return hookAnswer{}, errWrongLogin
	case status != http.StatusOK:
		return hookAnswer{}, fmt.Errorf("the answer has status %d", status)
	}
	var answer *hookAnswer
	if json.Unmarshal(body, &answer) != nil || answer == nil {
		return hookAnswer{}, errors.New(`the answer has status 200, but is not JSON such as {"roles": ["device"]}`)
	}
	return *answer, nil
}

// outside follows no redirect, which would carry a password to wherever it points.
var outside = &http.Client{
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: mostHookCalls, IdleConnTimeout: 30 * time.Second},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// request calls one of the operator's servers. Its errors leave out the URL, which may hold a secret.
func request(method, address string, body []byte, timeout time.Duration) (status int, answer []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return 0, nil, errors.New("its URL is not valid")
	}
	if body != nil {
		r.Header.Set("Content-Type", "application/json")
	}
	// A key with no value is not sent, but lets a request be repeated if the server has just closed an idle connection.
	r.Header["Idempotency-Key"] = nil
	response, err := outside.Do(r)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return 0, nil, withURL.Err
	} else if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	return response.StatusCode, answer, err
}
