package stanza

import "bridge/internal/xmlstream"

const formSpace = "jabber:x:data"

// A Field is one line of a form of XEP-0004.
type Field struct {
	Name, Type, Label, Value string

	Required bool
	Values   []string // of a list-multi, in place of Value
	Options  []Option // of a list
}

// An Option is one of a list's choices.
type Option struct{ Label, Value string }

func (f Field) xml() xmlstream.XML {
	parts := []xmlstream.XML{xmlstream.Format("<field var='%s'%s%s>", f.Name, xmlstream.Attr("type", f.Type), xmlstream.Attr("label", f.Label))}
	if f.Required {
		parts = append(parts, "<required/>")
	}
	if f.Value != "" {
		parts = append(parts, xmlstream.Format("<value>%s</value>", f.Value))
	}
	for _, value := range f.Values {
		parts = append(parts, xmlstream.Format("<value>%s</value>", value))
	}
	for _, o := range f.Options {
		parts = append(parts, xmlstream.Format("<option%s><value>%s</value></option>", xmlstream.Attr("label", o.Label), o.Value))
	}
	return xmlstream.Join(append(parts, "</field>"))
}

// ParseFlag reads a boolean as forms and attributes write it.
func ParseFlag(text string) (flag, ok bool) {
	flag = text == "1" || text == "true"
	return flag, flag || text == "0" || text == "false"
}

// Form returns a form of that kind ("form" or "result") and FORM_TYPE.
func Form(kind, formType string, fields ...Field) xmlstream.XML {
	form := xmlstream.Format("<x xmlns='"+formSpace+"' type='%s'>", kind)
	for _, f := range append([]Field{{Name: "FORM_TYPE", Type: "hidden", Value: formType}}, fields...) {
		form += f.xml()
	}
	return form + "</x>"
}

// Submitted returns the first value of each field of the form in parent.
// There are none if the form is missing or cancelled.
func Submitted(parent *xmlstream.Element) map[string]string {
	form := parent.Find(formSpace, "x")
	if form == nil || form.Attr("type") == "cancel" {
		return nil
	}
	values := map[string]string{}
	for field := range form.All("field") {
		values[field.Attr("var")] = field.Child("value").Text()
	}
	delete(values, "FORM_TYPE")
	return values
}

// SubmittedList returns all values of one field of the form in parent, but for empty ones.
func SubmittedList(parent *xmlstream.Element, name string) (values []string) {
	for field := range parent.Find(formSpace, "x").All("field") {
		if field.Attr("var") != name {
			continue
		}
		for value := range field.All("value") {
			if text := value.Text(); text != "" {
				values = append(values, text)
			}
		}
	}
	return values
}
