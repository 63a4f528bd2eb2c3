package parking

import (
	"strings"
	"testing"
)

// listOf takes a letter for each item: q for a request, s for a settlement that frees ten bytes, and r for a reply.
func listOf(letters string) *list[rune] {
	l := new(list[rune])
	for _, letter := range letters {
		it := map[rune]item[rune]{'q': {kind: request, bytes: 5}, 's': {kind: settlement, frees: 10}, 'r': {kind: reply, answers: true}}[letter]
		it.value = letter
		l.push(it)
	}
	return l
}

func TestRunsEndAtARequestThatCannotShareOneAndAtAReply(t *testing.T) {
	for together, want := range map[bool]string{false: "q s q ss r s q q", true: "qsqss r s qq"} {
		l := listOf("qsqssrsqq")
		passed := l.mark()
		var got string
		for !passed() {
			run := l.beginRun(func() {}, together)
			for _, it := range run {
				got += string(it.value)
			}
			got += " "
			l.endRun(len(run), len(run))
		}
		if strings.TrimSpace(got) != want || l.bytes != 0 || l.answers > 0 || l.settlements != 0 || l.spend(1) {
			t.Errorf("together %t: the runs are %q, want %q, and it is left as %+v", together, got, want, l)
		}
	}
}

func TestRunsAreShortAfterOneThatDidNotFitAndThenGrow(t *testing.T) {
	l := listOf(strings.Repeat("q", 100))
	l.endRun(len(l.beginRun(func() {}, true)), 1)
	for _, want := range []int{2, 4, 8} {
		n := len(l.beginRun(func() {}, true))
		if l.endRun(n, n); n != want {
			t.Fatalf("a run has %d requests, want %d", n, want)
		}
	}
}

func TestRefusalInterruptsThisRunAndAllLaterOnes(t *testing.T) {
	l := listOf("qq")
	var interrupts int
	l.beginRun(func() { interrupts++ }, false)
	l.refuse()
	l.endRun(1, 1)
	if l.beginRun(func() { interrupts++ }, false); interrupts != 2 {
		t.Errorf("%d runs were interrupted", interrupts)
	}
}

func TestCreditOfTheAcksIsSpentOnce(t *testing.T) {
	if l := listOf("qs"); !l.spend(6) || !l.spend(7) || l.spend(1) {
		t.Error("ten bytes should let two requests through, and no third")
	}
}
