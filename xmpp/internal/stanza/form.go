package stanza

import "bridge/internal/xmlstream"

const formSpace = "jabber:x:data"

// A Field is one line of a form of XEP-0004.
type Field struct{ Name, Type, Label, Value string }

// Form returns a form of that kind ("form" or "result") and FORM_TYPE.
func Form(kind, formType string, fields ...Field) xmlstream.XML {
	form := xmlstream.Format("<x xmlns='"+formSpace+"' type='%s'>", kind)
	for _, f := range append([]Field{{Name: "FORM_TYPE", Type: "hidden", Value: formType}}, fields...) {
		form += xmlstream.Format("<field var='%s'%s%s><value>%s</value></field>",
			f.Name, xmlstream.Attr("type", f.Type), xmlstream.Attr("label", f.Label), f.Value)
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
