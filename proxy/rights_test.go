package proxy_test

import "testing"

func TestARightThatIsLentForOneReadIsNotKept(t *testing.T) {
	r := newRig(t, longTTL, "create role borrower login", "create role lender", "grant select on others to lender",
		"grant select on items to borrower", "alter table items enable row level security")
	c := r.clientAs("borrower", "")
	c.expect("select id from others", "error 42501")
	c.expect("select name from items where id = 2", "")
	for _, loan := range []struct{ give, take, read, during, after string }{
		{"grant lender to borrower", "revoke lender from borrower", "select id from others", "1", "error 42501"},
		{"alter role borrower bypassrls", "alter role borrower nobypassrls", hotRead, "item 1", ""},
	} {
		r.outside(loan.give)
		c.expect(loan.read, loan.during)
		r.outside(loan.take)
		eventually(t, "the right is gone", func() bool { return c.query(loan.read) == loan.after })
		c.expect("select name from items where id = 2", "")
	}
}
