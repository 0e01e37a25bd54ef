"""Tasks on other machines. Celery delivers a try's id, and a lease decides who runs it and for how long."""
