package wakeup

import "testing"

func TestWatcherCanStopItselfWhileItIsTold(t *testing.T) {
	var w Watchers[string]
	var once, always string
	var stop func()
	stop = w.Add(func(news string) {
		once += news
		stop()
	})
	w.Add(func(news string) { always += news })
	w.Tell("a")
	w.Tell("b")
	if once != "a" || always != "ab" {
		t.Errorf("they heard %q and %q", once, always)
	}
}
