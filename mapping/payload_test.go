package mapping_test

import (
	"bytes"
	"strings"
	"testing"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
)

// parsePayload reads an element at the depth that it has in a publish request.
func parsePayload(t *testing.T, element []byte) (body []byte, contentType string, err error) {
	t.Helper()
	iq, err := xmlstream.Parse("<iq><pubsub><publish><item>" + string(element) + "</item></publish></pubsub></iq>")
	if err != nil {
		t.Fatalf("%.200s: %v", element, err)
	}
	return mapping.ParsePayload(iq.First().First().First().First())
}

func TestPayloadIsWrappedByKindAndComesBackUnchanged(t *testing.T) {
	for _, c := range []struct{ body, contentType, opens, typeBack string }{
		{"21.5", "", "<entry", "text/plain"},
		{"", "", "<entry", "text/plain"},
		{" a & b <c>\r\nnext line ", "text/plain; charset=utf-8", "<entry", "text/plain"},
		{strings.Repeat("é", 500), "", "<entry", "text/plain"},
		{`{"a": "<b>"}`, "", "<json", "application/json"},
		{"21.5", "application/json", "<json", "application/json"},
		{`{"a":`, "application/json", "<entry", "text/plain"},
		{`{"a":1}`, "text/plain", "<entry", "text/plain"},
		{`<t xmlns="urn:t"  u='C'><![CDATA[<]]></t>`, "", `<t xmlns="urn:t"  u='C'>`, "application/xml"},
		{`<t u='C'>21</t>`, "", `<t xmlns="" u=`, "application/xml"},
		{`<p:t xmlns:p='urn:p' xml:lang='en'/>`, "", `<p:t xmlns=""`, "application/xml"},
		{`<entry xmlns='http://www.w3.org/2005/Atom'><title>a</title><id>x:1</id></entry>`, "", "<entry", "application/atom+xml"},
		{`<entry xmlns='http://www.w3.org/2005/Atom'><title>a<b>c</b></title></entry>`, "", "<entry", "application/atom+xml"},
		{`<entry xmlns='http://www.w3.org/2005/Atom'><title type='html'>a</title></entry>`, "", "<entry", "application/atom+xml"},
		{`<entry xmlns='http://www.w3.org/2005/Atom'><title>a</title><title>b</title></entry>`, "", "<entry", "application/atom+xml"},
		{`<entry xmlns='http://www.w3.org/2005/Atom'><title>a</title><content>b</content></entry>`, "", "<entry", "application/atom+xml"},
		{"<t><u>" + strings.Repeat("<v/>", 200_000) + "</u></t>", "", `<t xmlns=""><u><v/>`, "application/xml"},
		{"\x1b[31mred", "", "<data", "application/octet-stream"},
		{"\x00\xff", "image/png", "<data", "image/png"},
		{"plain", "application/x-protobuf", "<data", "application/x-protobuf"},
	} {
		element := mapping.AppendPayload(nil, &core.Message{Body: []byte(c.body), ContentType: c.contentType})
		body, contentType, err := parsePayload(t, element)
		if !bytes.HasPrefix(element, []byte(c.opens)) || string(body) != c.body || contentType != c.typeBack || err != nil {
			t.Errorf("%q travels as %s and comes back as %q, %q, %v", c.body, element, body, contentType, err)
		}
	}
}

func TestXMLThatCouldBreakAStreamTravelsAsText(t *testing.T) {
	for _, body := range []string{
		`<a>`, `<a/><b/>`, `<a/>x`, `<a></b>`, `</stream:stream>`, `<p:a/>`, `<a p:b='1'/>`, `<a b='1' b='2'/>`, `<a b='1'c='2'/>`,
		`<a>&nbsp;</a>`, `<a>&#xD800;</a>`, `<a><!-- c --></a>`, `<a><?pi?></a>`, `<!DOCTYPE a><a/>`, `<a xmlns:p=''/>`, `<p:々 xmlns:p='urn:p'/>`,
		strings.Repeat("<a>", 60) + strings.Repeat("</a>", 60),
	} {
		element := mapping.AppendPayload(nil, &core.Message{Body: []byte(body), ContentType: "application/xml"})
		if back, contentType, _ := parsePayload(t, element); string(back) != body || contentType != "text/plain" {
			t.Errorf("%s travels as %s", body, element)
		}
	}
}

func TestXMLDeclarationIsLeftOut(t *testing.T) {
	got := mapping.AppendPayload(nil, &core.Message{Body: []byte("<?xml version='1.0'?>\n<a xmlns='urn:a'/>\n")})
	if string(got) != "<a xmlns='urn:a'/>" {
		t.Errorf("got %s", got)
	}
}

func TestMalformedWrappersAreRefused(t *testing.T) {
	for _, element := range []string{`<json xmlns='urn:xmpp:json:0'>{</json>`, `<json xmlns='urn:xmpp:json:0'>1<b/>2</json>`, `<data xmlns='urn:xmpp:bob'>!</data>`} {
		if body, _, err := parsePayload(t, []byte(element)); err == nil {
			t.Errorf("%s gave %q", element, body)
		}
	}
}

func TestTextIsReadable(t *testing.T) {
	for body, want := range map[string]string{
		"héllo\nworld":             "héllo\nworld",
		"\x1b[31mred\x00\xff":      `\x1b[31mred\x00\xff`,
		strings.Repeat("\x00", 99): "[99 bytes of application/octet-stream]",
	} {
		if got := mapping.Text(&core.Message{Body: []byte(body)}); got != want {
			t.Errorf("%q reads %q, want %q", body, got, want)
		}
	}
}
