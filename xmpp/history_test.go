package xmpp_test

import (
	"flag"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"bridge/core"
)

var historyLength = flag.Int("history", 10_500, "how many items the test of paging publishes")

func TestPagesReachEveryItemOfALongHistoryBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		rules := []core.Rule{{Match: "news", History: new(int64(*historyLength))}}
		check(t, b.Configure(core.Settings{Limits: core.DefaultLimits(), Topics: rules}))
		var want []string
		tx := core.NewTx()
		for n := range *historyLength {
			m := core.NewMessage(core.TopicAddress("news"), []byte("<n xmlns='urn:n'>"+strconv.Itoa(n)+"</n>"))
			m.Guarantee, m.Retain = core.AtLeastOnce, n == 7
			tx.Publish(m)
			want = append(want, strconv.Itoa(n))
		}
		check(t, b.Commit(t.Context(), tx))
		check(t, b.Sync(t.Context()))

		c, numbers := connect(t, s), regexp.MustCompile(`>(\d+)</n>`)
		for direction, edge := range map[string]string{"after": "last", "before": "first"} {
			var got []string
			for cursor := []string{"", ""}; cursor != nil; {
				answer := c.exchange(strings.Replace(pubsub, "set", "get", 1) + "<items node='news'/><set xmlns='http://jabber.org/protocol/rsm'><" +
					direction + ">" + cursor[1] + "</" + direction + "></set></pubsub></iq>")
				var page []string
				for _, match := range numbers.FindAllStringSubmatch(answer, -1) {
					page = append(page, match[1])
				}
				if direction == "after" {
					got = append(got, page...)
				} else {
					got = append(page, got...)
				}
				cursor = regexp.MustCompile(`>(\d+)</` + edge + `>`).FindStringSubmatch(answer)
			}
			if !slices.Equal(got, want) {
				t.Errorf("paging by %s gave %d of %d items", direction, len(got), len(want))
			}
		}
	})
}
