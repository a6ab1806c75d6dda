"""Newton-type methods: the back end `newton`, which also polishes other back ends' points. Start at `backend`."""
