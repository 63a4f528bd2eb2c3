package deadstore_test

import (
	"slices"
	"strings"
	"testing"

	"bridge/core"
	"bridge/deadstore"
)

var orders = core.QueueAddress("orders")

func TestLetterSaysWhyItDiedAndNothingOfAnEarlierDeath(t *testing.T) {
	m := core.NewMessage(orders, []byte("order"))
	m.Deadline, m.Retain = 5, true
	m.Headers = []core.Header{{Name: "dead-reason", Value: "forged"}, {Name: "region", Value: "eu"}}
	letter := deadstore.Letter(core.DeadMessage{Message: m, Reason: core.Rejected, Origin: orders, DeadStore: dead, Deliveries: 2, At: 1500})

	want := []core.Header{
		{Name: "region", Value: "eu"},
		{Name: "dead-reason", Value: "rejected"},
		{Name: "dead-origin", Value: "queue:orders"},
		{Name: "dead-at", Value: "1970-01-01T00:00:01.500Z"},
		{Name: "dead-deliveries", Value: "2"},
	}
	if !slices.Equal(letter.Headers, want) {
		t.Errorf("the headers are %v, want %v", letter.Headers, want)
	}
	if letter.To != dead || letter.Deadline != 0 || letter.Retain || string(letter.Body) != "order" {
		t.Errorf("the letter is %+v", letter)
	}
	if m.To != orders || m.Headers[0].Value != "forged" {
		t.Errorf("the message, which other queues may hold, has become %+v", m)
	}
}

func TestLongDetailIsCutToValidText(t *testing.T) {
	letter := deadstore.Letter(core.DeadMessage{
		Message: core.NewMessage(orders, nil), Origin: orders, DeadStore: dead, Detail: "\x00" + strings.Repeat("é", 1000),
	})
	if detail, _ := letter.Header("dead-detail"); detail != strings.Repeat("é", 255) {
		t.Errorf("the detail is %q", detail)
	}
}

func TestLetterReturnsToAPlaceOnlyAfterADelivery(t *testing.T) {
	letter := deadstore.Letter(core.DeadMessage{Message: core.NewMessage(orders, nil), Origin: orders, DeadStore: spare})
	back := core.DeadMessage{Message: letter, Origin: spare, DeadStore: orders}
	if deadstore.Letter(back) != nil {
		t.Error("a message that expires in two queues would circle between them for ever")
	}
	back.Delivered = true
	if deadstore.Letter(back) == nil {
		t.Error("a message that a consumer has rejected cannot go round for another try")
	}
}
