package bench

import (
	"fmt"
	"html"
)

// drawChart gives each case a group of bars on a scale of its own.
func drawChart(outcomes []outcome) []byte {
	const width, barStart, barRoom, line = 720, 210, 430, 20
	var body []byte
	y := 26
	for _, o := range outcomes {
		var fastest float64
		for _, r := range o.rows {
			fastest = max(fastest, r.summary().rate)
		}
		if fastest == 0 {
			continue
		}
		y += line + line/2
		body = fmt.Appendf(body, `<text x="16" y="%d" font-weight="600">%s: %s</text>`+"\n", y, o.suite, html.EscapeString(o.name))
		for _, r := range o.rows {
			y += line
			rate, fill := r.summary().rate, "#a3acb9"
			switch r.target.kind {
			case kindPgmemo:
				fill = "#1f6feb"
			case kindCeiling:
				fill = "#dfe3e8"
			}
			length := barRoom * rate / fastest
			body = fmt.Appendf(body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barStart-8, y, html.EscapeString(r.target.label))
			body = fmt.Appendf(body, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, barStart, y-12, length, fill)
			body = fmt.Appendf(body, `<text x="%.1f" y="%d">%s</text>`+"\n", barStart+length+6, y, formatRate(rate))
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="16" y="26" fill="#59636e">Transactions a second; longer is better. Each group has its own scale.</text>
%[3]s</svg>
`, width, y+line, body)
}
