package admin

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"bridge/core/operator"
	"bridge/internal/admin/api"
)

const (
	sampleInterval = 10 * time.Second
	keptSamples    = int(time.Hour/sampleInterval) + 1

	// The queues' depths are surveyed every surveyInterval, or less often if that would take over 1/surveyShare of a core.
	surveyInterval = time.Minute
	surveyShare    = 500
	keptSurveys    = 5
	surveyedQueues = 1000

	// leastGrowth is how many messages a queue must have gained to count as growing.
	leastGrowth = 100
)

// trends remember a bounded past of the broker's totals, and of its deepest queues.
type trends struct {
	nextSurvey time.Time // belongs to record

	mu      sync.Mutex
	samples []api.Sample // oldest first
	surveys []survey     // likewise
}

// A survey is the depths of the deepest queues at one time.
type survey struct {
	at     time.Time
	depths map[string]int64
	others int64 // no other queue was deeper
}

// record leaves out what lacks a partition, since that would show as a fall and a rise.
func (t *trends) record(o operator.Operator) {
	stats := o.Stats()
	if len(stats.Unreached) > 0 {
		return
	}
	now, usage := time.Now(), stats.Usage
	sample := api.Sample{Time: now, Memory: usage.Memory.Used, Store: usage.Store.Used, Temp: usage.Temp.Used}
	for _, traffic := range stats.Protocols {
		sample.Received += traffic.Received
		sample.Sent += traffic.Sent
	}
	t.addSample(sample)
	if now.Before(t.nextSurvey) {
		return
	}
	var query operator.SummaryQuery
	query.Deepest[operator.AllQueues] = surveyedQueues + 1
	if sum, err := o.Summarize(query); err == nil {
		t.addSurvey(takeSurvey(now, sum.Groups[operator.AllQueues].Items))
		t.nextSurvey = now.Add(max(surveyInterval, surveyShare*time.Since(now)))
	}
}

// takeSurvey takes the deepest queues, deepest first.
func takeSurvey(now time.Time, deepest []operator.QueueInfo) survey {
	s := survey{at: now, depths: map[string]int64{}}
	if len(deepest) > surveyedQueues {
		s.others, deepest = deepest[surveyedQueues].Depth(), deepest[:surveyedQueues]
	}
	for _, q := range deepest {
		if q.Depth() > 0 {
			s.depths[q.Name] = q.Depth()
		}
	}
	return s
}

func (s survey) depth(queue string) int64 { return cmp.Or(s.depths[queue], s.others) }

func (t *trends) addSample(s api.Sample) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.samples = append(t.samples[max(len(t.samples)+1-keptSamples, 0):], s)
}

func (t *trends) addSurvey(s survey) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.surveys = append(t.surveys[max(len(t.surveys)+1-keptSurveys, 0):], s)
}

// growth returns how much a queue has gained since the oldest survey, or 0 if it has been deeper meanwhile.
func (t *trends) growth(queue string, depth int64) (messages int64, since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.surveys) == 0 || slices.ContainsFunc(t.surveys, func(s survey) bool { return s.depth(queue) > depth }) {
		return 0, time.Time{}
	}
	return depth - t.surveys[0].depth(queue), t.surveys[0].at
}

func (h *Handler) listSamples(c *call) error {
	h.trends.mu.Lock()
	samples := append([]api.Sample{}, h.trends.samples...)
	h.trends.mu.Unlock()
	return c.reply(api.Samples{Samples: samples})
}
