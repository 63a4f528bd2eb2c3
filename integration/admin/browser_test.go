//go:build external

package admin_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A page is the console in a Chromium of its own. A script's error, or a
// breach of the content security policy, fails the test.
type page struct {
	t    *testing.T
	ctx  context.Context
	base string
}

func (c caller) open(route string) page {
	c.t.Helper()
	options := slices.Concat(chromedp.DefaultExecAllocatorOptions[:], []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(harness.Require(c.t, "chromium", "chromium")), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
	})
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // it will not start as root otherwise
	}
	allocator, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	var listener sync.WaitGroup
	c.t.Cleanup(func() { closeTab(); stopBrowser(); listener.Wait() })
	peer.Check(c.t, chromedp.Do(ctx))

	messages := chromedp.Console(ctx)
	listener.Go(func() {
		for m, err := range messages {
			// Chromium logs each refusal, and the tests provoke many.
			if err == nil && !strings.HasPrefix(m.Text, "Failed to load resource") && (m.Type == chromedp.ConsoleException || m.Type == "error") {
				c.t.Errorf("the browser reports: %s", m.Text)
			}
		}
	})
	p := page{c.t, ctx, c.broker.URL("admin")}
	p.do(chromedp.Navigate(p.base + "/#/" + route))
	return p
}

func (p page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, harness.Patience)
	defer cancel()
	peer.Check(p.t, chromedp.Do(ctx, steps...))
}

func evaluate[T any](p page, format string, args ...string) T {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[T](script(format, args...)))
	peer.Check(p.t, err)
	return value
}

// script puts args into format as JavaScript strings.
func script(format string, args ...string) string {
	literals := make([]any, len(args))
	for i, arg := range args {
		literals[i], _ = json.Marshal(arg)
	}
	return fmt.Sprintf(format, literals...)
}

// await waits until an expression is true.
func (p page) await(format string, args ...string) {
	p.t.Helper()
	held := false
	defer func() {
		if !held {
			p.t.Logf("the page shows:\n%s", p.text())
		}
	}()
	harness.Eventually(p.t, script(format, args...), func() bool { return evaluate[bool](p, "!!("+format+")", args...) })
	held = true
}

const pageText = `(document.body?.innerText ?? "").replace(/\s+/g, " ")`

func (p page) text() string { return evaluate[string](p, pageText) }

// shows waits until the page shows each text.
func (p page) shows(texts ...string) {
	p.t.Helper()
	for _, text := range texts {
		p.await(pageText+".includes(%s)", text)
	}
}

func (p page) visit(route string) {
	p.t.Helper()
	evaluate[string](p, "location.hash = %s", "#/"+route)
}

// at turns the same browser to another broker, for a subtest.
func (p page) at(c caller, route string) page {
	c.t.Helper()
	next := page{c.t, p.ctx, c.broker.URL("admin")}
	next.do(chromedp.Navigate("about:blank"), chromedp.EmulateViewport(1280, 900), chromedp.Navigate(next.base+"/#/"+route))
	return next
}

// hides waits until the page no longer shows a text.
func (p page) hides(text string) {
	p.t.Helper()
	p.await("!"+pageText+".includes(%s)", text)
}

func (p page) lists(messages int) {
	p.t.Helper()
	p.await(`document.querySelectorAll(".message").length === Number(%s)`, strconv.Itoa(messages))
}

var screenshots = flag.String("screenshots", "", "write pictures of the console to this `folder`")

// photograph saves the page in both themes, wide and at a phone's width, if the flag asks for that.
func (p page) photograph(name string) {
	p.t.Helper()
	if *screenshots == "" {
		return
	}
	for _, width := range []int64{360, 1280} {
		for _, theme := range []string{"dark", "light"} {
			p.do(chromedp.EmulateViewport(width, 800))
			evaluate[string](p, "document.documentElement.style.colorScheme = %s", theme)
			picture, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
			peer.Check(p.t, err)
			peer.Check(p.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, theme)), picture, 0o600))
		}
	}
}

// inOneBrowser plays each test in turn, since a browser costs more than any of them.
func inOneBrowser(t *testing.T, tests map[string]func(*testing.T, page)) {
	t.Helper()
	p := start(t, "").open("")
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		t.Run(name, func(t *testing.T) { tests[name](t, p) })
	}
}

// another starts a broker for a test that cannot be parallel.
func another(t *testing.T, config string) caller {
	t.Helper()
	return caller{t: t, broker: harness.Start(t, config)}
}

// control finds a link, a button or a line of a message by the start of its label, in the dialog if one is open.
const control = `[...(document.querySelector("dialog") ?? document).querySelectorAll("a, button, summary")]
	.find((e) => e.checkVisibility() && (e.ariaLabel ?? e.innerText).trim().startsWith(%s))`

// press works a control as the keyboard does.
func (p page) press(label string) {
	p.t.Helper()
	p.await("((e) => e && !e.closest('[aria-busy] .actions > :last-child') && (e.focus(), e === document.activeElement))("+control+")", label)
	p.keys("\r")
}

// focus waits for what a CSS selector finds, and puts the keyboard there.
func (p page) focus(selector string) {
	p.t.Helper()
	p.await("((e) => e && (e.focus(), e.select?.(), e === document.activeElement))(document.querySelector(%s))", selector)
}

// fill replaces the text of the field that a CSS selector finds.
func (p page) fill(selector, text string) {
	p.t.Helper()
	p.focus(selector)
	p.keys(text)
}

func (p page) keys(text string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(text))
}

func (p page) signIn(user, password string) {
	p.t.Helper()
	p.fill("[name=username]", user)
	p.fill("[name=password]", password+"\r")
}
