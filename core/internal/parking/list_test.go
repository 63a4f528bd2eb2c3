package parking

import (
	"strings"
	"testing"
)

// listOf takes a letter for each item: q for a request, s for a settlement that frees ten bytes, and r for a reply.
func listOf(letters string) *List[rune] {
	l := new(List[rune])
	for _, letter := range letters {
		item := map[rune]Item[rune]{'q': {Kind: Request, Bytes: 5}, 's': {Kind: Settlement, Frees: 10}, 'r': {Kind: Reply, Answers: true}}[letter]
		item.Value = letter
		l.Push(item)
	}
	return l
}

func TestRunsEndAtARequestThatCannotShareOneAndAtAReply(t *testing.T) {
	for together, want := range map[bool]string{false: "q s q ss r s q q", true: "qsqss r s qq"} {
		l := listOf("qsqssrsqq")
		passed := l.Mark()
		var got string
		for !passed() {
			run := l.BeginRun(func() {}, together)
			for _, item := range run {
				got += string(item.Value)
			}
			got += " "
			l.EndRun(len(run), len(run))
		}
		if strings.TrimSpace(got) != want || l.Bytes() != 0 || l.Answers() || l.Settlements() != 0 || l.Spend(1) {
			t.Errorf("together %t: the runs are %q, want %q, and it is left as %+v", together, got, want, l)
		}
	}
}

func TestRunsAreShortAfterOneThatDidNotFitAndThenGrow(t *testing.T) {
	l := listOf(strings.Repeat("q", 100))
	l.EndRun(len(l.BeginRun(func() {}, true)), 1)
	for _, want := range []int{2, 4, 8} {
		n := len(l.BeginRun(func() {}, true))
		if l.EndRun(n, n); n != want {
			t.Fatalf("a run has %d requests, want %d", n, want)
		}
	}
}

func TestRefusalInterruptsThisRunAndAllLaterOnes(t *testing.T) {
	l := listOf("qq")
	var interrupts int
	l.BeginRun(func() { interrupts++ }, false)
	l.Refuse()
	l.EndRun(1, 1)
	if l.BeginRun(func() { interrupts++ }, false); interrupts != 2 {
		t.Errorf("%d runs were interrupted", interrupts)
	}
}

func TestCreditOfTheAcksIsSpentOnce(t *testing.T) {
	if l := listOf("qs"); !l.Spend(6) || !l.Spend(7) || l.Spend(1) {
		t.Error("ten bytes should let two requests through, and no third")
	}
}
