package admin

import (
	"fmt"
	"testing"
	"time"

	"bridge/core/operator"
	"bridge/internal/admin/api"
)

func TestSamplesSpanTheLastHour(t *testing.T) {
	var past trends
	now := time.Now()
	for range 3 * keptSamples {
		now = now.Add(sampleInterval)
		past.addSample(api.Sample{Time: now})
	}
	if span := now.Sub(past.samples[0].Time); span != time.Hour {
		t.Errorf("the samples span %v", span)
	}
}

func TestOnlyAQueueAtItsDeepestIsGrowing(t *testing.T) {
	var past trends
	for _, depth := range []int64{5000, 9000, 6000} {
		queues := []operator.QueueInfo{{QueueStats: operator.QueueStats{Name: "orders", Ready: depth}}}
		for i := range 2 * surveyedQueues {
			queues = append(queues, operator.QueueInfo{QueueStats: operator.QueueStats{Name: fmt.Sprint(i), Ready: 500}})
		}
		past.addSurvey(takeSurvey(time.Now(), queues))
	}
	for depth, want := range map[int64]int64{7000: 0, 9500: 4500} {
		if got, _ := past.growth("orders", depth); got != want {
			t.Errorf("at %d it has grown by %d, want %d", depth, got, want)
		}
	}
	for i := range 2 * surveyedQueues {
		if got, _ := past.growth(fmt.Sprint(i), 500); got != 0 {
			t.Fatalf("steady queue %d has grown by %d", i, got)
		}
	}
}
