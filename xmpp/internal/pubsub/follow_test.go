package pubsub

import "testing"

func TestFollowTakesASelectorAndAFormat(t *testing.T) {
	for argument, want := range map[string][3]string{
		"hall a/#":                                 {"hall a/#"},
		"somewhere/format":                         {"somewhere/format"},
		"s/# WHERE $.t > 30":                       {"s/#", "$.t > 30"},
		"s/# format {{.Text}} where it is":         {"s/#", "", "{{.Text}} where it is"},
		"s/# where k = 'a format b' format it\nis": {"s/#", "k = 'a format b'", "it\nis"},
		`it's where $["a format b"] > 1`:           {"it's", `$["a format b"] > 1`},
		"s/# where format = 'csv'":                 {"s/#", "format = 'csv'"},
	} {
		if feed, err := parseFeed(argument); err != nil || [3]string{feed.Filter, feed.Selector, feed.Data} != want {
			t.Errorf("%q: got %+v, %v", argument, feed, err)
		}
	}
	for _, argument := range []string{"", "$queue/q", "s/# where", "s/# format", "s/# format {{.Text"} {
		if _, err := parseFeed(argument); err == nil {
			t.Errorf("%q was taken", argument)
		}
	}
}

func FuzzFollowReadsWhatListWrites(f *testing.F) {
	f.Add("s/# where k = 'a format b' format {{.Text}}")
	f.Fuzz(func(t *testing.T, argument string) {
		feed, err := parseFeed(argument)
		if err != nil {
			return
		}
		if again, err := parseFeed(describeFeed(feed)); err != nil || again != feed {
			t.Errorf("%+v became %+v (%v)", feed, again, err)
		}
	})
}
